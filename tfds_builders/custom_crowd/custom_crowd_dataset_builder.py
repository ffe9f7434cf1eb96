"""The user's own folder of images and labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from etils import epath

from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile, absolute
from tfds_builders.custom_crowd.folder import LabelChoices, read_folder
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.records import RawImage


class CustomCrowd(CrowdBuilder):
    """Recognises the labels' format by itself. Each source is prepared in a folder of its own.

    Args:
        labels: The label names that count as people, or "*" for all. Needed only where there are several.
        ignore_exif: Whether the labelling tool showed photos as stored, without turning them upright.
        boxes: Whether boxes are around "heads" or whole "bodies". With "auto", their shape decides.
        skipped_endings: Files whose names end in one of these are passed over, such as pictures that a tool drew.
    """

    RULES_VERSION = 2

    def __init__(
        self,
        *,
        source: epath.PathLike | None = None,
        labels: Sequence[str] = LabelChoices.labels,
        ignore_exif: bool = LabelChoices.ignore_exif,
        boxes: str = LabelChoices.boxes,
        skipped_endings: tuple[str, ...] = (),
        **kwargs: Any,
    ) -> None:
        if not source:
            raise InputError("Name your folder of images and labels with `source=DIR`.")
        self._root, self._skipped_endings = absolute(source), skipped_endings
        self._choices = LabelChoices((labels,) if isinstance(labels, str) else tuple(labels), ignore_exif, boxes)
        super().__init__(source=source, **kwargs)
        self._original_state.update(dataclasses.asdict(self._choices), skipped_endings=skipped_endings)

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        splits, self._notes = read_folder(self._without_skipped(files), self._root, self._choices)
        return splits

    def _without_skipped(self, files: list[SourceFile]) -> list[SourceFile]:
        return [file for file in files if not file.path.name.endswith(self._skipped_endings)]

    def _identity(self) -> str:
        identity = repr((str(self._root), sorted(self._choices.labels), self._choices.ignore_exif))
        return identity if self._choices.boxes == LabelChoices.boxes else f"{identity} {self._choices.boxes}"

    def _missing_data_message(self, manual_dir: epath.Path) -> str:
        return f"Found no images in {self.source}. Give the folder that holds both your images and their labels."
