"""What every annotation reader takes and returns."""

import array
import dataclasses
import math
import unicodedata
from collections.abc import Callable, Collection, Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError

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
    """What a reader may need to know of the folder around its file."""

    # The images' names in lower case, without folders or endings.
    image_stems: Collection[str] = ()
    # Reads the names of YOLO's classes, by number.
    class_names: Callable[[], Mapping[str, str]] = dict


class Part(NamedTuple):
    """One of several shapes that mark one person: its centre, and its size unless it is a point."""

    label: str
    x: float
    y: float
    width: float
    height: float


@dataclasses.dataclass
class Annotation:
    """All the people that one file marks on one image."""

    # What the file calls the image, best guess first. The ending may be missing.
    image_names: Sequence[str]
    # The file and the line or entry, for messages.
    origin: str
    # The size of the image that was labelled, where the format records it.
    size_wh: tuple[float, float] | None = None
    # Each mark's x, y, width and height in turn, by label name; "" where the format has none. A point has no size.
    marks: dict[str, array.array[float]] = dataclasses.field(default_factory=dict)
    # The marks that the tool has grouped, which are not among `marks`.
    groups: dict[Hashable, list[Part]] = dataclasses.field(default_factory=dict)
    # Whether the format's tool shows photos as stored, without turning them upright.
    ignores_exif: bool = False
    # The split, as the file spells it.
    split: str = ""
    # What the reader decided or passed over, for the user to check.
    notes: Sequence[str] = ()

    @property
    def labels(self) -> set[str]:
        return {*self.marks, *(part.label for parts in self.groups.values() for part in parts)}

    def points(self, labels: Container[str] | None = None, bodies: Container[str] = ()) -> Points:
        """The people that have one of `labels`, or all of them. An outline of `bodies` gives its head."""
        found = [np.zeros((0, 2))]
        for label, marks in self.marks.items():
            if labels is None or label in labels:
                found.append(_heads(np.reshape(marks, (-1, 4)), are_bodies=label in bodies))
        for parts in self.groups.values():
            if chosen := [part for part in parts if labels is None or part.label in labels]:
                found.append(_heads_of_group(chosen, bodies))
        return np.concatenate(found)

    def outline_sizes(self, label: str) -> Float[np.ndarray, "outlines 2"]:
        grouped = [part[1:] for parts in self.groups.values() for part in parts if part.label == label]
        sizes_wh = np.concatenate([self.marks.get(label, []), np.ravel(grouped)]).reshape(-1, 4)[:, 2:]
        return sizes_wh[sizes_wh.all(axis=1)]

    def add(
        self,
        label: str | None,
        x: Any,
        y: Any,
        origin: str | None = None,
        *,
        size_wh: Sequence[float] = (0, 0),
        group: Hashable = None,
    ) -> None:
        """A point, or with `size_wh` the centre of a box."""
        name = unicodedata.normalize("NFC", str(label or "").strip())
        mark = (self.number(x, origin), self.number(y, origin), abs(size_wh[0]), abs(size_wh[1]))
        if group is None:
            self.marks.setdefault(name, array.array("d")).extend(mark)
        else:
            self.groups.setdefault(group, []).append(Part(name, *mark))

    def add_outline(
        self, label: str | None, corners_xy: Sequence[Sequence[Any]], origin: str | None = None, group: Hashable = None
    ) -> None:
        """A box, or any other outline, counts as its bounds."""
        xs, ys = zip(*((self.number(x, origin), self.number(y, origin)) for x, y in corners_xy), strict=True)
        size_wh = (max(xs) - min(xs), max(ys) - min(ys))
        self.add(label, (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, size_wh=size_wh, group=group)

    def set_size(self, width: Any, height: Any) -> None:
        """Some tools write 0 or nothing for a size that they do not know."""
        size_wh = (self.number(width or 0), self.number(height or 0))
        self.size_wh = size_wh if min(size_wh) > 0 else None

    def number(self, value: Any, origin: str | None = None) -> float:
        try:
            if math.isfinite(number := float(value)):
                return number
        except TypeError, ValueError:
            pass
        raise InputError(f"{origin or self.origin}: {value!r} is not a coordinate. Mend or delete that point.")


def _heads(marks: Float[np.ndarray, "marks 4"], *, are_bodies: bool) -> Points:
    return marks[:, :2] - marks[:, 2:] * (0, 0.5 - _HEAD_DEPTH) if are_bodies else marks[:, :2]


def _heads_of_group(parts: list[Part], bodies: Container[str]) -> Points:
    """Points of one label are a person each. Anything else is one person, placed by a head's outline if it can be."""
    points = [part for part in parts if not (part.width or part.height)]
    if len({point.label for point in points}) == 1:
        return np.array([(point.x, point.y) for point in points])
    parts = [part for part in parts if part not in points and part.label not in bodies] or parts
    centres, sizes = np.hsplit(np.array([part[1:] for part in parts]), 2)
    low, high = (centres - sizes / 2).min(axis=0), (centres + sizes / 2).max(axis=0)
    bounds = np.concatenate([(low + high) / 2, high - low])
    return _heads(bounds[None], are_bodies=any(part.label in bodies for part in parts))
