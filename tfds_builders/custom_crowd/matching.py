"""Finds the image that a label means, however its tool wrote the path."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from tfds_builders.annotations.base import Annotation
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile
from tfds_builders.images import IMAGE_SUFFIXES

# Folders that tools name as they please, and that say nothing about which image is meant.
_ANY_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?|pics|pictures|frames|data|default|\.\.?|.*\.zip")
Parts = Sequence[str]


class NoImageError(InputError):
    """The folder does not hold the image that some labels are for."""


def _folders_upwards(path: Parts) -> Parts:
    return path[-2::-1]


def _file_name(path: Parts) -> Parts:
    return path[-1:]


def _folders_downwards(path: Parts) -> Parts:
    """The last, empty part matches only the very same folder."""
    return [*path[:-1], ""]


@dataclasses.dataclass
class _Candidates:
    """Remembers how it was divided, so that a search takes the same time however many images share a name."""

    images: list[tuple[SourceFile, Parts]] = dataclasses.field(default_factory=list)
    _divided: dict[object, dict[str, "_Candidates"]] = dataclasses.field(default_factory=dict)

    def nearest(self, wanted: Parts, key: Callable[[Parts], Parts]) -> _Candidates:
        """Those whose `key` shares the longest beginning with that of `wanted`."""
        candidates = self
        for depth, part in enumerate(key(wanted)):
            if len(candidates.images) == 1 or not (fewer := candidates._by_part(key, depth).get(part)):
                break
            candidates = fewer
        return candidates

    def _by_part(self, key: Callable[[Parts], Parts], depth: int) -> dict[str, "_Candidates"]:
        if (key, depth) not in self._divided:
            divided = self._divided[key, depth] = collections.defaultdict(_Candidates)
            for image, path in self.images:
                for part in key(path)[depth : depth + 1]:
                    divided[part].images.append((image, path))
        return self._divided[key, depth]


class ImageFinder:
    def __init__(self, images: Iterable[SourceFile], root: PurePosixPath) -> None:
        self._root_depth = len(_parts(str(root)))
        self._by_stem: dict[str, _Candidates] = collections.defaultdict(_Candidates)
        self._by_upload_name: dict[str, _Candidates] = collections.defaultdict(_Candidates)
        self._folders: set[str] = set()
        for image in images:
            path = _parts(str(image))
            self._by_stem[_stem(path[-1])].images.append((image, path))
            # As Label Studio's server renames what is uploaded.
            self._by_upload_name[re.sub(r"[^-\w.]", "", _stem(path[-1]).replace(" ", "_"))].images.append((image, path))
            self._folders.update(path[self._root_depth : -1])

    def find(self, annotation: Annotation, label_file: SourceFile) -> SourceFile:
        beside = _parts(str(label_file))
        for known in (self._by_stem, self._by_upload_name):
            for name in annotation.image_names:
                wanted = _parts(name)
                if not (candidates := known.get(_stem(wanted[-1]))):
                    continue
                # The path as written counts most, then nearness to the label file, then a parallel folder.
                candidates = candidates.nearest(wanted, _folders_upwards).nearest(wanted, _file_name)
                best = candidates.nearest(beside, _folders_downwards).nearest(beside, _folders_upwards).images
                if len(best) > 1:
                    raise InputError(
                        f"{annotation.origin} may mean {best[0][0]} or {best[1][0]}. Rename one, or give its folder."
                    )
                if not self._names_another_folder(wanted, best[0][1], beside):
                    return best[0][0]
        name = next(iter(annotation.image_names), "")
        raise NoImageError(f"{annotation.origin}: there is no image {name!r}. Add the image, or remove its labels.")

    def _names_another_folder(self, wanted: Parts, found: Parts, label_file: Parts) -> bool:
        """The folders in a path from another computer may have any names, unless this data set has those too."""
        written, actual = (
            [folder for folder in folders if not _ANY_FOLDER.fullmatch(folder)]
            for folders in (wanted[:-1], found[self._root_depth : -1])
        )
        if not written or written[-1] in found:
            return False
        is_absolute = not wanted[0] or wanted[0].endswith(":")
        return written[-1] in self._folders or bool(not is_absolute and actual and actual[-1] not in label_file)


def _parts(path: str) -> list[str]:
    """Windows ignores case, and macOS stores accents decomposed."""
    return re.split(r"[/\\]+", unicodedata.normalize("NFC", path.strip()).casefold())


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
