"""Chooses the size at which a large picture is counted: small, unless its people would then stand too close."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Annotated, Any

from jaxtyping import Array, Float

from tfds_builders.common.density import overlaps
from tfds_builders.common.settings import POSITIVE, Settings

Size = tuple[int, int]

_STEP = 1.5
# A pass that is less than this much smaller than the whole picture saves too little.
_MIN_SAVING = 1.25
_SQUARE = 100


@dataclasses.dataclass(frozen=True)
class Zoom(Settings):
    """The keys of the config's `data` section that choose the working size. By default it is the resize rule's."""

    # The short side in the first pass.
    first_side: Annotated[int | None, POSITIVE] = None
    # Over this `crowding`, a picture is counted again at the next size.
    max_crowding: Annotated[float, POSITIVE] = 20.0

    def sizes(self, full: Size) -> list[Size]:
        """The sizes to try, from the smallest up to `full`."""
        if self.first_side is None:
            return [full]
        scales = (self.first_side * _STEP**step / min(full) for step in itertools.count())
        smaller = itertools.takewhile(lambda scale: scale * _MIN_SAVING < 1, scales)
        return [*((round(full[0] * scale), round(full[1] * scale)) for scale in smaller), full]

    def choose(self, full_wh: Size, people_at: Callable[[Size], Any]) -> Size:
        """The first size at which the map of people is not too crowded, or else `full_wh`."""
        roomy = (size for size in self.sizes(full_wh)[:-1] if crowding(people_at(size), size) <= self.max_crowding)
        return next(roomy, full_wh)


def crowding(people: Float[Any, "rows columns"], size_wh: Size) -> Float[Array, ""]:
    """How many share the average person's square of 100x100 pixels. Takes arrays of NumPy's or of JAX's."""
    down, across = (
        overlaps(0, cells, max(1, round(size / _SQUARE)), cells).toarray()
        for cells, size in zip(people.shape, size_wh[::-1], strict=True)
    )
    squares = down @ people @ across.T
    area = size_wh[0] * size_wh[1] / squares.size
    return (squares * squares).sum() / (squares.sum() + 1) * (_SQUARE**2 / area)
