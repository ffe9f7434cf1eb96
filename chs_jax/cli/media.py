"""Finds the pictures and videos that `chs predict` is to count."""

from collections.abc import Sequence

from chs_jax.drawings import Drawing
from chs_jax.predict.video import VIDEO_SUFFIXES
from chs_jax.streams import Source, Stream
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import walk
from tfds_builders.images import IMAGE_SUFFIXES

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def find_media(paths: Sequence[Source]) -> list[Source]:
    """Replaces each folder by the pictures and videos under it, leaving out those that this program drew."""
    found: list[Source] = []
    for path in paths:
        if isinstance(path, Stream) and len(paths) > 1:
            raise InputError(f"{path} is a stream, which may never end. Count it in a command of its own.")
        if isinstance(path, Stream) or not path.is_dir():
            found.append(path)
            continue
        media = [file for file in walk(path) if file.suffix.lower() in MEDIA_SUFFIXES and not Drawing.is_one(file)]
        if not media:
            raise InputError(f"{path} holds no pictures or videos. Known endings: {' '.join(MEDIA_SUFFIXES)}")
        found += media
    return list(dict.fromkeys(found))
