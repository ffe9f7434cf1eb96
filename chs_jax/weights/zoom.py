"""Chooses the size at which a picture is counted: small, unless its people would then stand too close."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Annotated, Any

from jaxtyping import Array, Float

from tfds_builders.common.density import overlaps
from tfds_builders.common.settings import POSITIVE, Settings

Size = tuple[int, int]

_STEP = 1.5
# Passes that differ by less than this in size are not worth both.
_MIN_STEP = 1.25
_SQUARE = 100


@dataclasses.dataclass(frozen=True)
class Zoom(Settings):
    """The keys of the config's `data` section that choose the working size. By default it is the resize rule's."""

    # The short side in the first pass.
    first_side: Annotated[int | None, POSITIVE] = None
    # Over this `crowding`, a picture is counted again at the next size.
    max_crowding: Annotated[float, POSITIVE] = 20.0
    # Whether a crowded picture that is smaller than `first_side` is counted again, enlarged towards it.
    enlarge_crowded: bool = False

    def sizes(self, full_wh: Size) -> list[Size]:
        """The sizes to try, from the smallest up."""
        if self.first_side is None:
            return [full_wh]
        first = self.first_side / min(full_wh)
        rising = (first * _STEP**step for step in itertools.count())
        scales = [*itertools.takewhile(lambda scale: scale * _MIN_STEP < 1, rising), 1]
        scales += [min(first, _STEP)] if self.enlarge_crowded and first > _MIN_STEP else []
        return [(round(full_wh[0] * scale), round(full_wh[1] * scale)) for scale in scales]

    def choose(self, full_wh: Size, people_at: Callable[[Size], Any]) -> Size:
        """The first size at which the map of people is not too crowded, or else the largest."""
        *smaller, largest = self.sizes(full_wh)
        return next((size for size in smaller if crowding(people_at(size), size) <= self.max_crowding), largest)


def crowding(people: Float[Any, "rows columns"], size_wh: Size) -> Float[Array, ""]:
    """How many share the average person's square of 100x100 pixels. Takes arrays of NumPy's or of JAX's."""
    down, across = (
        overlaps(0, cells, max(1, round(size / _SQUARE)), cells).toarray()
        for cells, size in zip(people.shape, size_wh[::-1], strict=True)
    )
    squares = down @ people @ across.T
    area = size_wh[0] * size_wh[1] / squares.size
    return (squares * squares).sum() / (squares.sum() + 1) * (_SQUARE**2 / area)
