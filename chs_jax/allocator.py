"""A setting of the C allocator that makes work on the CPU faster."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_LARGEST_KEPT_BLOCK = 2**30


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. The `chs` command calls this; a program that counts on a CPU may too.

    XLA allocates its working memory anew for every call, and glibc would fetch it from the kernel page by page.
    The setting holds for the whole process, which then stays near its peak size. Call it before JAX starts threads.

    The heap can come to hold two or three calls' blocks, so those over a gigabyte still go back to the kernel.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, -1)
    mallopt(_M_ARENA_MAX, 1)
    if not mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK):  # An older glibc refuses so high a threshold.
        mallopt(_M_MMAP_MAX, 0)
