"""A prediction's numbers, as the command and the server report them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import Region


class RegionCount(NamedTuple):
    people: float
    # None where the region's area is not known.
    per_square_metre: float | None

    @classmethod
    def of(cls, prediction: Prediction, region: Region, title: str) -> RegionCount:
        people = prediction.count_in(region.corners_xy, title)
        return cls(people, people / region.square_metres if region.square_metres else None)

    def __str__(self) -> str:
        density = "" if self.per_square_metre is None else f" ({self.per_square_metre:.2f} per m²)"
        return f"{self.people:.1f}{density}"


def count_regions(prediction: Prediction, regions: Mapping[str, Region]) -> dict[str, RegionCount]:
    return {name: RegionCount.of(prediction, region, f"region {name!r}") for name, region in regions.items()}


def per_square_metre(regions: Mapping[str, RegionCount]) -> dict[str, float]:
    return {name: own.per_square_metre for name, own in regions.items() if own.per_square_metre is not None}


def rounded_points(prediction: Prediction) -> list[list[float]]:
    return prediction.points_xy.round(1).tolist()


def json_fields(prediction: Prediction, regions: Mapping[str, RegionCount], *, points: bool) -> dict[str, Any]:
    height, width = prediction.size_hw
    fields = {"count": prediction.count, "head_counts": prediction.head_counts, "width": width, "height": height}
    optional = {
        "interval": prediction.interval,
        "regions": {name: own.people for name, own in regions.items()},
        "per_square_metre": per_square_metre(regions),
    }
    fields |= {name: value for name, value in optional.items() if value}
    return fields | ({"points": rounded_points(prediction)} if points else {})
