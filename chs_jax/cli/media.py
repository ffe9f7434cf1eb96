"""Finds the pictures and videos that `chs predict` is to count."""

from collections.abc import Iterable
from pathlib import Path

from chs_jax.drawings import Drawing
from chs_jax.predict.video import VIDEO_SUFFIXES
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import walk
from tfds_builders.images import IMAGE_SUFFIXES

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def find_media(paths: Iterable[Path]) -> list[Path]:
    """Replaces each folder by the pictures and videos under it, leaving out those that this program drew."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        media = [file for file in walk(path) if file.suffix.lower() in MEDIA_SUFFIXES and not Drawing.is_one(file)]
        if not media:
            raise InputError(f"{path} holds no pictures or videos. Known endings: {' '.join(MEDIA_SUFFIXES)}")
        found += media
    return list(dict.fromkeys(found))
