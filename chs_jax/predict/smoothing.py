"""Steadies a video's counts."""

import dataclasses
import math

import numpy as np

from chs_jax.predict.prediction import Prediction
from tfds_builders.common.density import rebin


class Smoother:
    """An exponential moving average of the density, so that the count, the regions and the overlay still agree."""

    def __init__(self, time_constant: float) -> None:
        self._time_constant = time_constant
        self._average: Prediction | None = None
        self._seconds = 0.0

    def __call__(self, prediction: Prediction, seconds: float) -> Prediction:
        """Takes the frames in order."""
        if self._time_constant and self._average and self._average.size_hw == prediction.size_hw:
            kept = np.float32(math.exp((self._seconds - seconds) / self._time_constant))
            # The grid changes when the model chooses another working size.
            cells = {
                head: kept * rebin(self._average.head_cells[head], new.shape) + (1 - kept) * new
                for head, new in prediction.head_cells.items()
            }
            prediction = dataclasses.replace(prediction, head_cells=cells)
        self._average, self._seconds = prediction, seconds
        return prediction
