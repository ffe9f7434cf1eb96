"""Scores an image's regions by how firmly both heads disagree with its labels."""

import dataclasses
import itertools

import numpy as np
import scipy.ndimage
from jaxtyping import Float

from chs_jax.predict.prediction import Prediction
from tfds_builders.common.density import Points, density_map, rebin

KINDS = ("missing", "surplus", "shifted")
REGION_PIXELS = 128
_CELLS = 16  # Along a region's side.
_MAX_SHIFT_CELLS = 3
Grid = Float[np.ndarray, "rows columns"]


@dataclasses.dataclass(frozen=True)
class Scoring:
    """The defaults were chosen on validation images, with benchmarks/audit.py."""

    # A region with m people has an expected squared error of floor + m + growth * m^2, up to a factor.
    floor: float = 10.0
    growth: float = 0.02
    # How far the model's bias on the neighbouring regions is taken out, from 0 to 1.
    calibration: float = 1.0
    # The squared error below which a better fit after a shift means little, and that fit's weight in the score.
    shift_floor: float = 0.02
    shift_weight: float = 1.0


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What the labels and each head say about every region of one image."""

    labelled: Grid
    predicted: Float[np.ndarray, "heads rows columns"]
    # The squared difference between the maps as they lie, and after the shift that fits the region best.
    misfit: Float[np.ndarray, "heads rows columns"]
    shifted_misfit: Float[np.ndarray, "heads rows columns"]

    def scores(self, scoring: Scoring = Scoring()) -> Float[np.ndarray, "kinds rows columns"]:
        """For each of `KINDS`, the suspicion of the head that suspects it least."""
        # Each prediction is taken twice: as it is, and corrected by the model's bias on the neighbouring regions.
        # The less suspicious one counts, since the neighbours' labels may be wrong too.
        bias = (_around(self.labelled) / _around(self.predicted)) ** scoring.calibration
        expected = np.concatenate([self.predicted, self.predicted * bias])
        people = (expected + self.labelled) / 2
        excess = (expected - self.labelled) / np.sqrt(scoring.floor + people + scoring.growth * people**2)
        gain = np.log((self.misfit + scoring.shift_floor) / (self.shifted_misfit + scoring.shift_floor))
        return np.stack([excess.min(axis=0), -excess.max(axis=0), scoring.shift_weight * gain.min(axis=0)])


def region_grid(size_hw: tuple[int, int]) -> tuple[int, int]:
    """Equal regions that tile the image, each about `REGION_PIXELS` on a side."""
    return max(1, round(size_hw[0] / REGION_PIXELS)), max(1, round(size_hw[1] / REGION_PIXELS))


def gather_evidence(prediction: Prediction, points_xy: Points, sigma: float) -> Evidence:
    """`sigma` is the one that the model was trained with, so that a head looks alike in both maps."""
    rows, columns = region_grid(prediction.size_hw)
    fine_hw = (rows * _CELLS, columns * _CELLS)
    labels = rebin(density_map(points_xy, prediction.size_hw[::-1], sigma), fine_hw)
    heads = np.stack([rebin(cells, fine_hw) for cells in prediction.head_cells.values()])

    def by_region(maps: np.ndarray) -> np.ndarray:
        return maps.reshape(*maps.shape[:-2], rows, _CELLS, columns, _CELLS).sum(axis=(-3, -1))

    # Each head's map is moved, not the labels, so that a region's misfit is always about its own labels.
    reach = _MAX_SHIFT_CELLS
    padded = np.pad(heads, [(0, 0), (reach, reach), (reach, reach)], mode="edge")
    misfits = {
        (down, right): by_region(np.square(padded[:, down : down + fine_hw[0], right : right + fine_hw[1]] - labels))
        for down, right in itertools.product(range(2 * reach + 1), repeat=2)
    }
    return Evidence(by_region(labels), by_region(heads), misfits[reach, reach], np.min(list(misfits.values()), axis=0))


def _around(people: Float[np.ndarray, "... rows columns"]) -> Float[np.ndarray, "... rows columns"]:
    """The people in each region's eight neighbours, plus a few so that a ratio of two is steady."""
    return 9 * scipy.ndimage.uniform_filter(people, 3, mode="constant", axes=(-2, -1)) - people + 10
