"""Errors of predicted counts against labelled ones."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from chs_jax.data.decoded import DecodedImage
from chs_jax.data.prepared import PreparedImage
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from tfds_builders.common.density import Points, count_by_cell, rebin
from tfds_builders.common.threads import ordered_map

GAME_LEVELS = (1, 2, 3)
_RESAMPLINGS = 2000
# With fewer, a bootstrap interval is far too narrow.
MIN_IMAGES_FOR_INTERVAL = 10


def predictions(
    counter: Counter, items: Sequence[PreparedImage], title: str
) -> Iterator[tuple[DecodedImage, Prediction]]:
    def predict(item: PreparedImage) -> tuple[DecodedImage, Prediction]:
        image = item.read()
        return image, counter.predict(image.pixels)

    results = ordered_map(predict, items, counter.threads)
    return iter(tqdm(results, title, len(items), leave=False, unit="image", disable=None))


def count_errors(predicted: Float[np.ndarray, " images"], labelled: Float[np.ndarray, " images"]) -> dict[str, float]:
    errors = predicted - labelled
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}


def bootstrap_intervals(
    predicted: Float[np.ndarray, " images"], labelled: Float[np.ndarray, " images"]
) -> dict[str, list[float] | None]:
    errors = predicted - labelled
    squared = mean_interval(np.square(errors))
    return {"mae_interval": mean_interval(np.abs(errors)), "rmse_interval": squared and np.sqrt(squared).tolist()}


def mean_interval(values: Float[np.ndarray, " images"]) -> list[float] | None:
    """The middle 95% of the mean over seeded resamplings of the images."""
    if len(values) < MIN_IMAGES_FOR_INTERVAL:
        return None
    rng = np.random.default_rng(0)
    means = [values[rng.integers(len(values), size=len(values))].mean() for _ in range(_RESAMPLINGS)]
    return np.quantile(means, [0.025, 0.975]).tolist()


def nae(predicted: Float[np.ndarray, " images"], labelled: Float[np.ndarray, " images"]) -> float | None:
    """The mean of each error over its true count, among the images that have people."""
    peopled = labelled > 0
    return float((np.abs(predicted - labelled)[peopled] / labelled[peopled]).mean()) if peopled.any() else None


def grid_error(cells: Float[np.ndarray, "rows columns"], fractions_xy: Points, level: int) -> float:
    """GAME: the absolute errors of 4^level equal parts, added up. A point outside counts in the nearest part."""
    side = 2**level
    labelled = count_by_cell(fractions_xy.clip(0, 1), (1, 1), (side, side))
    return float(np.abs(rebin(cells, (side, side)) - labelled).sum())
