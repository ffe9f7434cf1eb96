"""Decodes each training image once. After that a crop costs the same, however large its image is."""

import contextlib
import mmap
import os
import shutil
import tempfile
import threading

import numpy as np

from chs_jax.data.decoded import DecodedImage
from chs_jax.data.prepared import PreparedImage

_MAX_BYTES = 256 * 2**30
_ALIGNMENT = 64


class DecodedCache:
    """Keeps arrays in a nameless temporary file, which the system caches as memory allows and frees on any exit.

    It stops growing when the temporary folder's free space has fallen to half of what it was at the start, whoever took
    it. So the processes on a node share that half. Images beyond it are decoded every time.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self._kept_free = _free_bytes() // 2
        self._capacity = capacity or max(1, min(self._kept_free, _MAX_BYTES))
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        self._file.truncate(self._capacity)  # Sparse: only what is written takes space.
        self._view = mmap.mmap(self._file.fileno(), self._capacity, access=mmap.ACCESS_READ)
        self._stored: dict[PreparedImage, DecodedImage] = {}
        self._used = 0
        self._lock = threading.Lock()

    def read(self, item: PreparedImage) -> DecodedImage:
        if item in self._stored:
            return self._stored[item]
        decoded = item.read()
        large = (decoded.pixels, decoded.density)
        with self._lock, contextlib.suppress(OSError):  # A full disk only costs speed.
            room = min(self._capacity - self._used, _free_bytes() - self._kept_free)
            if item not in self._stored and sum(part.nbytes + _ALIGNMENT for part in large) <= room:
                pixels, density = map(self._append, large)
                self._stored[item] = DecodedImage(pixels, decoded.points_xy, density)
        return decoded

    def _append(self, array: np.ndarray) -> np.ndarray:
        offset = self._used
        self._used += array.nbytes + -array.nbytes % _ALIGNMENT
        if os.pwrite(self._file.fileno(), array.data, offset) < array.nbytes:
            raise OSError("short write")
        return np.ndarray(array.shape, array.dtype, self._view, offset)


def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free
