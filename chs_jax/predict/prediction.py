"""What counting one picture returns."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float

from tfds_builders.density import rebin


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """Plain NumPy, in people. Every map covers the whole upright picture."""

    size_hw: tuple[int, int]
    # Each head's map at the network's own resolution: a grid of equal cells.
    head_cells: dict[str, Float[np.ndarray, "rows columns"]] = dataclasses.field(repr=False)

    @functools.cached_property
    def cells(self) -> Float[np.ndarray, "rows columns"]:
        """The mean of the heads' maps."""
        return np.mean(list(self.head_cells.values()), axis=0)

    @functools.cached_property
    def density(self) -> Float[np.ndarray, "height width"]:
        """People in each of the picture's pixels."""
        return rebin(self.cells, self.size_hw)

    @property
    def count(self) -> float:
        return float(self.cells.sum(dtype=np.float64))

    @property
    def head_counts(self) -> dict[str, float]:
        """What each of the network's heads counts by itself."""
        return {head: float(cells.sum(dtype=np.float64)) for head, cells in self.head_cells.items()}

    def __repr__(self) -> str:
        return f"Prediction(count={self.count:.1f}, size_hw={self.size_hw})"
