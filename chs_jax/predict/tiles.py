"""Cuts an image of any size into pieces of a few sizes, so that memory and compilations stay bounded."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt8

from tfds_builders.common.density import rebin

MAX_TILE = 1280
OVERLAP = 192
Pixels = UInt8[np.ndarray, "height width 3"]
# By head.
Maps = dict[str, Float[np.ndarray, "rows columns"]]


@dataclasses.dataclass(frozen=True)
class Span:
    """One tile's extent along one axis."""

    pixels: slice
    cells: slice
    # The tile's share of each of its cells. The shares of overlapping tiles add up to 1.
    weights: Float[np.ndarray, " cells"]


def run_in_tiles(run: Callable[[Pixels], Maps], pixels: Pixels, cell: int, stride: int, tile: int | None) -> Maps:
    """Joins the maps that `run` gives for each tile into maps of exactly the picture. `tile` fixes the tiles' side."""
    height, width, _ = pixels.shape
    # The network floors sizes to a multiple of `cell`, so mirror the last rows and columns up to the next one.
    margins = [(0, max(round_up(size, cell), tile or 0) - size) for size in (height, width)]
    pixels = np.pad(pixels, [*margins, (0, 0)], mode="symmetric")
    maps: Maps = collections.defaultdict(lambda: np.zeros([size // stride for size in pixels.shape[:2]], np.float32))
    for rows, columns in itertools.product(*(spans(size, cell, stride, tile) for size in pixels.shape[:2])):
        weights = rows.weights[:, None] * columns.weights
        for head, cells in run(pixels[rows.pixels, columns.pixels]).items():
            maps[head][rows.cells, columns.cells] += weights * cells
    if pixels.shape[:2] == (height, width):
        return dict(maps)
    grid_hw = (math.ceil(height / stride), math.ceil(width / stride))
    return {head: rebin(cells, grid_hw, (0, 0, width / stride, height / stride)) for head, cells in maps.items()}


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def spans(size: int, cell: int, stride: int, length: int | None = None) -> list[Span]:
    """Covers `size` pixels, a multiple of `cell`, with the fewest equal tiles. Neighbours fade into each other.

    Tiles of a given `length` overlap by whatever is left over.
    """
    if length:
        tiles = math.ceil(size / length)
    else:
        tiles = 1 if size <= MAX_TILE else math.ceil((size - OVERLAP) / (MAX_TILE - OVERLAP))
        length = round_up(math.ceil((size + (tiles - 1) * OVERLAP) / tiles), cell)
    starts = np.linspace(0, (size - length) // cell, tiles).round().astype(int) * cell
    centres = np.arange(stride / 2, length, stride)
    # Smoothstep gives almost no weight to a tile's rim, where the network sees the least context.
    depth = np.minimum(np.minimum(centres, length - centres) / OVERLAP, 1)
    fade = depth**2 * (3 - 2 * depth)
    cells = [slice(start // stride, (start + length) // stride) for start in starts.tolist()]
    total = np.zeros(size // stride)
    for covered in cells:
        total[covered] += fade
    return [
        Span(slice(covered.start * stride, covered.stop * stride), covered, (fade / total[covered]).astype(np.float32))
        for covered in cells
    ]


def bucket(size_hw: tuple[int, ...]) -> tuple[int, ...]:
    """The padded size that a tile is computed at. Steps are finer above 1024, where large images' tiles fall."""
    return tuple(round_up(size, 256 if min(size_hw) <= 1024 else 128) for size in size_hw)
