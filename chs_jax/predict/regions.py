"""Counts inside named polygons. Areas are exact, so regions that tile a picture add up to its total."""

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tfds_builders.common.density import LARGEST_FRACTION
from tfds_builders.common.errors import InputError

MAX_CORNERS = 5000
Polygon = Float[np.ndarray, "corners 2"]


class Region(NamedTuple):
    corners_xy: Polygon
    # Of the ground that it shows, where the user knows it.
    square_metres: float | None = None


def read_regions(path: str | os.PathLike[str]) -> dict[str, Region]:
    try:
        return parse_regions(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read as JSON: {error.strerror}.") from error


def parse_regions(text: str | bytes, origin: str) -> dict[str, Region]:
    """Reads JSON of the form {"name": [[x, y], ...]}, in pixels of the upright picture.

    A region with a known area is {"corners": [[x, y], ...], "square_metres": 25}.
    """
    try:
        regions = json.loads(text, object_pairs_hook=_without_repeats)
        if not isinstance(regions, dict) or not regions:
            raise InputError('expected an object such as {"gate": [[0, 0], [200, 0], [200, 150]]}.')
        return {name: as_region(value, f"region {name!r}") for name, value in regions.items()}
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} cannot be read as JSON: {error}.") from error


def as_region(value: Any, title: str) -> Region:
    if not isinstance(value, dict):
        return Region(as_polygon(value, title))
    if "corners" not in value or value.keys() - {"corners", "square_metres"}:
        raise InputError(f'{title} must be a list of corners, or an object with "corners" and "square_metres".')
    area = value.get("square_metres")
    if area is not None and not (type(area) in (int, float) and 1e-3 <= area <= 1e9):
        raise InputError(f"{title} must have from 0.001 to a billion square metres, as a number, not {area!r}.")
    return Region(as_polygon(value["corners"], title), area)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique: dict[str, Any] = {}
    for name, value in pairs:
        name.encode()  # JSON can hold half of a surrogate pair, which nothing could print or draw.
        if name in unique:
            raise InputError(f"the name {name!r} appears twice. Rename one.")
        unique[name] = value
    return unique


def as_polygon(corners_xy: ArrayLike, title: str = "The polygon") -> Polygon:
    try:
        polygon = np.array(corners_xy, np.float64)
    except TypeError, ValueError, OverflowError:
        polygon = np.zeros(0)
    if polygon.shape[1:] != (2,) or not 3 <= len(polygon) <= MAX_CORNERS or not (np.abs(polygon) < 1e9).all():
        raise InputError(f"{title} must be a list of 3 to {MAX_CORNERS} corners, each two numbers: [x, y].")
    if np.abs(polygon).max() <= LARGEST_FRACTION:
        raise InputError(f"{title} lies within one pixel. Give pixels, not fractions of the picture.")
    import shapely  # Slow to import.

    # Only for an outline that crosses itself does the shoelace formula's area differ from the area enclosed.
    outline = shapely.Polygon(polygon)
    if not math.isclose(outline.area, shapely.make_valid(outline).area, rel_tol=1e-6, abs_tol=1e-6):
        raise InputError(f"{title} crosses itself. List its corners in order around its edge.")
    return polygon


def check_overlap(polygon: Polygon, size_hw: tuple[int, int], title: str = "The polygon") -> None:
    import shapely

    height, width = size_hw
    if not shapely.make_valid(shapely.Polygon(polygon)).intersection(shapely.box(0, 0, width, height)).area:
        raise InputError(f"{title} covers no part of the {width}x{height} picture. Give its corners in those pixels.")


def sum_inside(cells: Float[np.ndarray, "rows columns"], polygon: Polygon) -> float:
    """Integrates the cells over a polygon given in cell units.

    By Green's theorem that is the integral, along its edge, of what lies to the left in each row.
    """
    rows, columns = cells.shape
    to_the_left = np.cumsum(cells, axis=1, dtype=np.float64) - cells
    total = 0.0
    for start, end in zip(polygon, np.roll(polygon, -1, axis=0), strict=True):
        cuts = [_grid_crossings(start[0], end[0], columns), _grid_crossings(start[1], end[1], rows), np.arange(2.0)]
        along = np.unique(np.concatenate(cuts))
        # Within one cell the integrand is linear, so its value midway is exact.
        x, y = (start + (end - start) * (along[:-1, None] + along[1:, None]) / 2).T
        heights = np.diff(along) * (end[1] - start[1]) * ((y >= 0) & (y < rows))
        x, row = x.clip(0, columns), y.clip(0, rows - 1).astype(int)
        column = x.clip(0, columns - 1).astype(int)
        total += heights @ (to_the_left[row, column] + (x - column) * cells[row, column])
    return abs(float(total))


def _grid_crossings(start: float, end: float, size: int) -> Float[np.ndarray, " crossings"]:
    """How far along the way from `start` to `end` each grid line lies."""
    if start == end:
        return np.zeros(0)
    lines = np.arange(max(np.ceil(min(start, end)), 0), min(np.floor(max(start, end)), size) + 1)
    return (lines - start) / (end - start)
