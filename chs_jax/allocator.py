"""A setting of the C allocator that makes work on the CPU faster."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_LARGEST_KEPT_BLOCK = 2**30


def keep_freed_memory(*, training: bool = False) -> None:
    """Makes glibc reuse large blocks. The `chs` command calls this; a program that counts on a CPU may too.

    XLA allocates its working memory anew for every call, and glibc would fetch it from the kernel page by page.
    The setting holds for the whole process, which then stays near its peak size. Call it before JAX starts threads.

    A freed block does not always fit the next call, so the heap can come to hold two or three. Counting therefore
    hands back the blocks of the largest tiles. Training keeps all, because each of its steps needs one.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, -1)
    mallopt(_M_ARENA_MAX, 1)
    if training or not mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK):  # An older glibc refuses so high a threshold.
        mallopt(_M_MMAP_MAX, 0)
