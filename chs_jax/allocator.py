"""A setting of the C allocator that makes work on the CPU faster."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_DEFAULT_MMAP_MAX = 65536
_LARGEST_KEPT_BLOCK = 2**30


def keep_freed_memory(*, training: bool = False) -> None:
    """Makes glibc reuse large blocks. The `chs` command calls this; a program that counts on a CPU may too.

    XLA allocates its working memory anew for every call, and glibc would fetch it from the kernel page by page.
    The setting holds for the whole process, which then stays near its peak size. Call it before JAX starts threads.

    The heap can come to hold two or three calls' blocks, so those over a gigabyte still go back to the kernel.
    `training` keeps those too, as far as they fit in a third of the machine's memory.

    >>> keep_freed_memory()
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for option, value in [(_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1)]:
        libc.mallopt(option, value)
    if training:  # Grows the heap once, so that large blocks avoid mmap. Untouched pages take no memory.
        libc.malloc.restype = ctypes.c_void_p
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(room))))
    if libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK):  # An older glibc refuses so high a threshold.
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
