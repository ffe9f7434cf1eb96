"""How far a model's counts can be trusted: a 90% range by split conformal prediction."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

# With fewer, the most extreme error on each side is still too likely to be passed.
MIN_IMAGES = 19
_ONE_IN = 20  # On each side.


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Bounds on (labelled + offset) / (counted + offset).

    Errors grow in proportion to a large crowd. The offset keeps them from shrinking to nothing for a few people.
    """

    low_ratio: float
    high_ratio: float
    offset: float = 10.0

    def __post_init__(self) -> None:
        if not (0 < self.low_ratio <= 1 <= self.high_ratio < math.inf and 0 < self.offset < math.inf):
            raise ValueError(f"{self} is no range")

    @classmethod
    def of(cls, counted: Sequence[float], labelled: Sequence[int]) -> "Calibration | None":
        """From images that the model was not trained on. The range always holds the count itself."""
        if len(counted) < MIN_IMAGES:
            return None
        ratios = np.sort(np.add(labelled, cls.offset) / np.add(counted, cls.offset))
        rank = (len(ratios) + 1) // _ONE_IN
        return cls(min(float(ratios[rank - 1]), 1.0), max(float(ratios[-rank]), 1.0))

    def interval(self, count: float) -> tuple[float, float]:
        low, high = (ratio * (count + self.offset) - self.offset for ratio in (self.low_ratio, self.high_ratio))
        return max(min(low, count), 0.0), max(high, count)
