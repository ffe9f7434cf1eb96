"""What every annotation reader returns."""

from __future__ import annotations

import array
import dataclasses
import math
import unicodedata
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from tfds_builders.density import Points
from tfds_builders.errors import InputError


class NotLabelsError(InputError):
    """The file is something else, such as a note that lies among the labels."""


@dataclasses.dataclass
class Annotation:
    """All the people that one file marks on one image."""

    # What the file calls the image, best guess first. The ending may be missing.
    image_names: Sequence[str]
    # The file and the line or entry, for messages.
    origin: str
    # The size of the image that was labelled, where the format records it.
    size_wh: tuple[float, float] | None = None
    # x and y in turn, by label name; "" where the format has none.
    coordinates: dict[str, array.array[float]] = dataclasses.field(default_factory=dict)
    # Whether the format's tool shows photos as stored, without turning them upright.
    ignores_exif: bool = False

    def points(self, labels: Container[str] | None = None) -> Points:
        """The points that have one of `labels`, or all of them."""
        chosen = (points for label, points in self.coordinates.items() if labels is None or label in labels)
        return np.concatenate([np.zeros(0), *chosen]).reshape(-1, 2)

    def add(self, label: str | None, x: Any, y: Any, origin: str | None = None) -> None:
        name = unicodedata.normalize("NFC", str(label or "").strip())
        self.coordinates.setdefault(name, array.array("d")).extend((self.number(x, origin), self.number(y, origin)))

    def add_centre(self, label: str, corners_xy: Sequence[Sequence[Any]]) -> None:
        """A box, or any other outline, counts as the centre of its bounds."""
        xs, ys = zip(*((self.number(x), self.number(y)) for x, y in corners_xy), strict=True)
        self.add(label, (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2)

    def set_size(self, width: Any, height: Any) -> None:
        """Some tools write 0 or nothing for a size that they do not know."""
        size_wh = (self.number(width or 0), self.number(height or 0))
        self.size_wh = size_wh if min(size_wh) > 0 else None

    def number(self, value: Any, origin: str | None = None) -> float:
        try:
            if math.isfinite(number := float(value)):
                return number
        except (TypeError, ValueError):
            pass
        raise InputError(f"{origin or self.origin}: {value!r} is not a coordinate. Mend or delete that point.")
