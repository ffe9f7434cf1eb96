"""The user's own folder of images and labels."""

from collections.abc import Sequence
from typing import Any

from etils import epath

from tfds_builders.builder import CrowdBuilder
from tfds_builders.custom_crowd.folder import read_folder
from tfds_builders.errors import InputError
from tfds_builders.records import Sample
from tfds_builders.sources import SourceFile, absolute


class CustomCrowd(CrowdBuilder):
    """Recognises the labels' format by itself. Each source is prepared in a folder of its own.

    Args:
        labels: The label names that count as people, or "*" for all. Needed only where there are several.
        ignore_exif: Whether the labelling tool showed photos as stored, without turning them upright.
    """

    def __init__(
        self,
        *,
        source: epath.PathLike | None = None,
        labels: Sequence[str] = (),
        ignore_exif: bool = False,
        **kwargs: Any,
    ) -> None:
        if not source:
            raise InputError("Name your folder of images and labels: --config.data.source=DIR (in Python: source=).")
        self._root = absolute(source)
        self._labels = (labels,) if isinstance(labels, str) else tuple(labels)
        self._ignore_exif = ignore_exif
        super().__init__(source=source, **kwargs)
        self._original_state.update(labels=self._labels, ignore_exif=ignore_exif)

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[Sample]]:
        return read_folder(files, self._root, self._labels, ignore_exif=self._ignore_exif)

    def _identity(self) -> str:
        return repr((str(self._root), sorted(self._labels), self._ignore_exif))

    def _missing_data_message(self, manual_dir: epath.Path) -> str:
        return f"Found no images in {self.source}. Give the folder that holds both your images and their labels."
