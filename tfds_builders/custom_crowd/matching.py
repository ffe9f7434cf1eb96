"""Finds the image that a label means, however its tool wrote the path."""

import collections
import itertools
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tfds_builders.annotations.base import Annotation
from tfds_builders.errors import InputError
from tfds_builders.images import IMAGE_SUFFIXES
from tfds_builders.sources import SourceFile


class ImageFinder:
    def __init__(self, images: Iterable[SourceFile]) -> None:
        self._by_stem = collections.defaultdict(list)
        for image in images:
            parts = _parts(str(image))
            self._by_stem[_stem(parts[-1])].append((image, parts))

    def find(self, annotation: Annotation, label_file: SourceFile) -> SourceFile:
        label_folder = _parts(str(label_file))[:-1]
        for name in annotation.image_names:
            wanted = _parts(name)
            if not (candidates := self._by_stem.get(_stem(wanted[-1]))):
                continue
            ranks = [_likeness(parts, wanted, label_folder) for _, parts in candidates]
            top = max(ranks)
            best = [image for (image, _), rank in zip(candidates, ranks, strict=True) if rank == top]
            if len(best) > 1:
                raise InputError(
                    f"{annotation.origin} may mean {best[0]} or {best[1]}. Rename one, or give its folder."
                )
            return best[0]
        name = next(iter(annotation.image_names), "")
        raise InputError(f"{annotation.origin}: there is no image {name!r}. Add the image, or remove its labels.")


def _likeness(image: list[str], wanted: list[str], label_folder: list[str]) -> tuple[int, ...]:
    """The path as written counts most, then nearness to the label file, then a parallel folder, as in labels/train."""
    folder = image[:-1]
    return (
        _shared(folder[::-1], wanted[-2::-1]),
        image[-1] == wanted[-1],
        _shared(folder, label_folder),
        _shared(folder[::-1], label_folder[::-1]),
        folder == label_folder,
    )


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the common prefix."""
    return sum(itertools.accumulate(map(operator.eq, one, other), operator.and_))


def _parts(path: str) -> list[str]:
    """Windows ignores case, and macOS stores accents decomposed."""
    return re.split(r"[/\\]+", unicodedata.normalize("NFC", path.strip()).casefold())


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
