"""What every annotation reader takes and returns."""

from __future__ import annotations

import array
import collections
import dataclasses
import math
import unicodedata
from collections.abc import Collection, Container, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfds_builders.density import Points
from tfds_builders.errors import InputError

# How far down a standing person's box the middle of the head lies.
_HEAD_DEPTH = 0.08


class Relative(NamedTuple):
    """The size of any image, in units that are a share of it."""

    width: float
    height: float


FRACTIONS, PERCENTAGES = Relative(1, 1), Relative(100, 100)


class NotLabelsError(InputError):
    """The file is something else, such as a note that lies among the labels."""


class Context(NamedTuple):
    """What a reader may need to know of the images beside its file."""

    # Their names in lower case, without folders or endings.
    image_stems: Collection[str] = ()


class Shape(NamedTuple):
    """The bounds of an outline, or a point that belongs to a group."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    # Shapes with the same group are parts of one person.
    group: Hashable = None

    @property
    def is_point(self) -> bool:
        return (self.left, self.top) == (self.right, self.bottom)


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
    shapes: list[Shape] = dataclasses.field(default_factory=list)
    # Whether the format's tool shows photos as stored, without turning them upright.
    ignores_exif: bool = False
    # The split, as the file spells it.
    split: str = ""
    # What the reader decided or passed over, for the user to check.
    notes: Sequence[str] = ()

    @property
    def labels(self) -> set[str]:
        return {*self.coordinates, *(shape.label for shape in self.shapes)}

    def points(self, labels: Container[str] | None = None, bodies: Container[str] = ()) -> Points:
        """The people that have one of `labels`, or all of them. An outline of `bodies` gives its head."""
        chosen = (points for label, points in self.coordinates.items() if labels is None or label in labels)
        groups = collections.defaultdict(list)
        for number, shape in enumerate(self.shapes):
            if labels is None or shape.label in labels:
                groups[("alone", number) if shape.group is None else shape.group].append(shape)
        of_shapes = [value for group in groups.values() for xy in _heads_of(group, bodies) for value in xy]
        return np.concatenate([*chosen, of_shapes]).reshape(-1, 2)

    def add(self, label: str | None, x: Any, y: Any, origin: str | None = None, group: Hashable = None) -> None:
        if group is not None:
            self.add_outline(label, [(x, y)], origin, group)
        else:
            numbers = (self.number(x, origin), self.number(y, origin))
            self.coordinates.setdefault(_tidy(label), array.array("d")).extend(numbers)

    def add_outline(
        self, label: str | None, corners_xy: Sequence[Sequence[Any]], origin: str | None = None, group: Hashable = None
    ) -> None:
        xs, ys = zip(*((self.number(x, origin), self.number(y, origin)) for x, y in corners_xy), strict=True)
        self.shapes.append(Shape(_tidy(label), min(xs), min(ys), max(xs), max(ys), group))

    def add_box(self, label: str | None, centre_xy: Sequence[Any], size_wh: Sequence[Any], origin: str) -> None:
        x, y, width, height = (self.number(value, origin) for value in (*centre_xy, *size_wh))
        self.add_outline(label, [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)])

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


def _tidy(label: str | None) -> str:
    return unicodedata.normalize("NFC", str(label or "").strip())


def _heads_of(group: list[Shape], bodies: Container[str]) -> list[tuple[float, float]]:
    """Points of one label are a person each. Anything else in a group is one person, found by its surest parts."""
    points = [shape for shape in group if shape.is_point]
    if len({point.label for point in points}) == 1:
        return [(point.left, point.top) for point in points]
    parts = [shape for shape in group if not shape.is_point and shape.label not in bodies] or group
    _, lefts, tops, rights, bottoms, _ = zip(*parts, strict=True)
    x, top, bottom = (min(lefts) + max(rights)) / 2, min(tops), max(bottoms)
    is_body = any(part.label in bodies for part in parts)
    return [(x, top + _HEAD_DEPTH * (bottom - top) if is_body else (top + bottom) / 2)]
