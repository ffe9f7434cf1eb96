"""What the input pipeline hands to the training step."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Real


class Batch(NamedTuple):
    # Pixels, or a frozen encoder's features.
    inputs: Real[np.ndarray, "batch side side channels"]
    # NaN where there are no labels.
    people: Float[np.ndarray, "batch cells cells"]
    # In the crop's pixels, and which of the slots are in use. None where the loss needs no points.
    points_xy: Float[np.ndarray, "batch slots 2"] | None = None
    is_person: Bool[np.ndarray, "batch slots"] | None = None
