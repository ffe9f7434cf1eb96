"""Density maps: one unit for each person, spread by a Gaussian."""

import functools
import math

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float

KERNELS = ("fixed", "adaptive")
# The paper's.
SIGMA, KERNEL = 15.0, "fixed"
# A fraction of the image may be a little over 1, where the click was beyond its edge.
LARGEST_FRACTION = 1.5
Points = Float[np.ndarray, "people 2"]
Density = Float[np.ndarray, "height width"]


def inside(points_xy: Points, size_wh: tuple[int, int]) -> Bool[np.ndarray, " people"]:
    """Marks the points on the image, its edges included."""
    return np.logical_and.reduce((points_xy >= 0) & (points_xy <= size_wh), axis=1)


def look_like_fractions(points_xy: Points) -> bool:
    """Whether most of the points lie in the first pixel, and not just on its corners."""
    in_first_pixel = (np.abs(points_xy) <= LARGEST_FRACTION).all(axis=1)
    return bool((points_xy[in_first_pixel] % 1).any() and in_first_pixel.mean() > 0.5)


def count_by_cell(
    points_xy: Points, size_wh: tuple[int, int], grid_hw: tuple[int, ...]
) -> Float[np.ndarray, "rows columns"]:
    """How many of the points lie in each of the equal cells that tile the image."""
    return np.histogramdd(points_xy[:, ::-1], grid_hw, [(0, size_wh[1]), (0, size_wh[0])])[0]


def density_map(points_xy: Points, size_wh: tuple[int, int], sigma: float = SIGMA, kernel: str = KERNEL) -> Density:
    """Sums to the number of points inside the image, since Gaussians are reflected at its borders."""
    width, height = size_wh
    points_xy = points_xy[inside(points_xy, size_wh)]
    sigmas = adaptive_sigmas(points_xy, sigma) if kernel == "adaptive" else np.full(len(points_xy), sigma)
    pixels = np.minimum(points_xy.astype(int), (width - 1, height - 1))
    density = np.zeros((height, width), np.float32)
    for (x, y), spread in zip(pixels.tolist(), sigmas.tolist(), strict=True):
        (rows, down), (columns, across) = _profile(y, spread, height), _profile(x, spread, width)
        density[rows, columns] += down[:, None] * across
    return density


def adaptive_sigmas(points_xy: Points, lone_sigma: float) -> Float[np.ndarray, " people"]:
    """0.3 of the mean distance to the 3 nearest people (Zhang et al., CVPR 2016), from 1 px to 4 x `lone_sigma`.

    A repeated point is not its own neighbour, and a person with no neighbours gets `lone_sigma`.
    """
    from scipy.spatial import KDTree  # Slow to import, and not needed for counting.

    places = np.unique(points_xy, axis=0)
    if len(places) < 2:
        return np.full(len(points_xy), lone_sigma)
    distances, _ = KDTree(places).query(points_xy, k=min(4, len(places)))
    return np.clip(0.3 * distances[:, 1:].mean(axis=1), 1, 4 * lone_sigma)


@functools.lru_cache(maxsize=8192)
def _profile(centre: int, sigma: float, size: int) -> tuple[slice, Float[np.ndarray, " span"]]:
    """A one-dimensional Gaussian, cut at 4 sigma and folded back into the axis."""
    radius = int(4 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    cycle = (centre + offsets) % (2 * size)
    folded = np.minimum(cycle, 2 * size - 1 - cycle)
    start = folded.min()
    return slice(start, folded.max() + 1), np.bincount(folded - start, weights / weights.sum()).astype(np.float32)


def rebin(
    density: Density, size_hw: tuple[int, int], box_ltrb: tuple[float, float, float, float] | None = None
) -> Float[np.ndarray, "rows columns"]:
    """Resamples a box of the map, by default all of it, onto a grid of `size_hw`. Keeps the box's sum."""
    left, top, right, bottom = box_ltrb or (0, 0, density.shape[1], density.shape[0])
    first_row, first_column = int(top), int(left)
    window = density[first_row : math.ceil(bottom), first_column : math.ceil(right)]
    down = overlaps(top - first_row, bottom - first_row, size_hw[0], window.shape[0])
    across = overlaps(left - first_column, right - first_column, size_hw[1], window.shape[1])
    return np.ascontiguousarray((across @ (down @ window).T).T)


def overlaps(start: float, stop: float, bins: int, cells: int) -> scipy.sparse.csr_array:
    """How much of each unit cell lies in each of the equal bins between `start` and `stop`.

    This runs twice for every training crop and holds the GIL, so it makes as few NumPy calls as it can.
    """
    edges = np.minimum(np.arange(bins + 1) * ((stop - start) / bins) + start, cells)
    # Between two neighbouring cuts lies a piece of one cell, within one bin.
    cuts = np.concatenate([edges, np.arange(1, cells)])
    cuts.sort(kind="stable")
    shares, touched = (cuts[1:] - cuts[:-1]).astype(np.float32), np.minimum(cuts[:-1].astype(np.int64), cells - 1)
    return scipy.sparse.csr_array((shares, touched, cuts.searchsorted(edges)), shape=(bins, cells))
