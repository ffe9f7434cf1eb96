"""What counting one picture returns."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from chs_jax.predict.points import place_people
from chs_jax.predict.regions import as_polygon, check_overlap, sum_inside
from chs_jax.weights.calibration import Calibration
from tfds_builders.common.density import rebin


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """Plain NumPy, in people. Every map covers the whole upright picture.

    >>> result = chs_jax.load().predict("photo.jpg")
    >>> result.density.shape == result.size_hw, len(result.points_xy) == round(result.count)
    (True, True)
    >>> result.count_in([(0, 0), (100, 0), (0, 100)]) < result.count
    True
    """

    size_hw: tuple[int, int]
    # Each head's map at the network's own resolution: a grid of equal cells.
    head_cells: dict[str, Float[np.ndarray, "rows columns"]] = dataclasses.field(repr=False)
    calibration: Calibration | None = None

    @functools.cached_property
    def cells(self) -> Float[np.ndarray, "rows columns"]:
        """The mean of the heads' maps."""
        return functools.reduce(np.add, self.head_cells.values()) / np.float32(len(self.head_cells))

    @functools.cached_property
    def density(self) -> Float[np.ndarray, "height width"]:
        """People in each of the picture's pixels."""
        return rebin(self.cells, self.size_hw)

    @property
    def count(self) -> float:
        return float(self.cells.sum(dtype=np.float64))

    @property
    def interval(self) -> tuple[float, float] | None:
        """A range that held the true count for 90% of the model's held-out pictures. None: it had too few."""
        return self.calibration.interval(self.count) if self.calibration else None

    @property
    def head_counts(self) -> dict[str, float]:
        """What each of the network's heads counts by itself."""
        return {head: float(cells.sum(dtype=np.float64)) for head, cells in self.head_cells.items()}

    def count_in(self, polygon_xy: ArrayLike, title: str = "The polygon") -> float:
        """The people inside a polygon whose corners are given in pixels. Errors call it `title`."""
        polygon = as_polygon(polygon_xy, title)
        check_overlap(polygon, self.size_hw, title)
        return sum_inside(self.cells, polygon / self.cell_wh)

    @functools.cached_property
    def points_xy(self) -> Float[np.ndarray, "people 2"]:
        """Approximate positions of the people, in pixels, as many as the rounded count."""
        return place_people(self.cells, round(self.count)) * self.cell_wh

    @property
    def cell_wh(self) -> Float[np.ndarray, "2"]:
        """The size of one of `cells`, in pixels."""
        return np.divide(self.size_hw, self.cells.shape)[::-1]

    def __repr__(self) -> str:
        return f"Prediction(count={self.count:.1f}, size_hw={self.size_hw})"
