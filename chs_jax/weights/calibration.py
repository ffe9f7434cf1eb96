"""How far a model's counts can be trusted: a 90% range by split conformal prediction."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

# With fewer, the most extreme error on each side is still too likely to be passed.
MIN_IMAGES = 19
_ONE_IN = 20  # On each side.
# Enough that no single image sets an end of the group's range.
_GROUP_IMAGES = 39
# Errors grow in proportion to a large crowd. This keeps them from shrinking to nothing for a few people.
_OFFSET = 10.0


class Bounds(NamedTuple):
    """On (labelled + offset) / (counted + offset), for pictures in which about so many `people` are counted."""

    people: float
    low_ratio: float
    high_ratio: float


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Bounds for groups of pictures, from the emptiest to the most crowded, whose errors differ."""

    groups: tuple[Bounds, ...]

    def __post_init__(self) -> None:
        are_ranges = all(0 < low <= 1 <= high < math.inf and 0 <= count < math.inf for count, low, high in self.groups)
        if not (self.groups and are_ranges):
            raise ValueError(f"{self} is no range")

    @classmethod
    def of(cls, counted: Sequence[float], labelled: Sequence[int]) -> Calibration | None:
        """From images that the model was not trained on. The range always holds the count itself."""
        if len(counted) < MIN_IMAGES:
            return None
        groups = np.array_split(np.argsort(counted, kind="stable"), max(1, len(counted) // _GROUP_IMAGES))
        return cls(tuple(_bounds(np.take(counted, group), np.take(labelled, group)) for group in groups))

    def interval(self, count: float) -> tuple[float, float]:
        counts, *ends = np.transpose(self.groups)
        ratios = (float(np.interp(np.log(count + _OFFSET), np.log(counts + _OFFSET), end)) for end in ends)
        # People come in whole numbers, and a range from 0.1 to 0.6 could hold none.
        low, high = (float(round(ratio * (count + _OFFSET) - _OFFSET)) for ratio in ratios)
        return max(min(low, count), 0.0), max(high, count)


def _bounds(counted: np.ndarray, labelled: np.ndarray) -> Bounds:
    ratios = np.sort((labelled + _OFFSET) / (counted + _OFFSET))
    rank = (len(ratios) + 1) // _ONE_IN
    return Bounds(max(float(np.median(counted)), 0), min(float(ratios[rank - 1]), 1), max(float(ratios[-rank]), 1))


def coverage(calibration: Calibration | None, counted: Iterable[float], labelled: Iterable[float]) -> float | None:
    """The share of the images whose range holds their label."""
    if calibration is None:
        return None
    ranges = map(calibration.interval, counted)
    return float(np.mean([low <= people <= high for (low, high), people in zip(ranges, labelled, strict=True)]))
