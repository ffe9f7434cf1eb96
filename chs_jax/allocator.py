"""A setting of the C allocator that makes work on the CPU about a third faster."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. The `chs` command calls this; a program that counts on a CPU may too.

    XLA allocates its working memory anew for every call, and glibc would fetch it from the kernel page by page.
    The setting holds for the whole process, which then stays near its peak size. Call it before JAX starts threads.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in [(_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)]:
            ctypes.CDLL(None).mallopt(option, value)
