"""Cuts an image of any size into pieces of a few sizes, so that memory and compilations stay bounded."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np
import scipy.sparse
from jaxtyping import Float, UInt8

from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet
from tfds_builders.common.density import overlaps

MAX_TILE = 1280
OVERLAP = 192
# Too common to be padded: 4:3 and 16:9 frames at a short side of 512, 720p, and each of 1080p's two tiles at 768.
_UNPADDED_SIZES = ((512, 688), (512, 912), (720, 1280), (768, 784))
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


@dataclasses.dataclass(frozen=True)
class Tiling:
    """How a picture is cut up for a network with this cell and stride. `tile` fixes the tiles' side."""

    size_hw: tuple[int, ...]
    cell: int
    stride: int
    tile: int | None

    @classmethod
    def of(cls, network: CHSNet, size_hw: tuple[int, ...]) -> Tiling:
        return cls(size_hw, network.cell, network.stride, ENCODERS[network.encoder].tile)

    @property
    def margins(self) -> list[tuple[int, int]]:
        """The network floors sizes to a multiple of `cell`, so the last rows and columns are mirrored up to one."""
        return [(0, max(round_up(size, self.cell), self.tile or 0) - size) for size in self.size_hw]

    @property
    def grid_hw(self) -> list[int]:
        """The density's cells, with the margins."""
        return [(size + margin) // self.stride for size, (_, margin) in zip(self.size_hw, self.margins, strict=True)]

    @functools.cached_property
    def tiles(self) -> list[tuple[Span, ...]]:
        """The rows and the columns of each."""
        axes = (spans(cells * self.stride, self.cell, self.stride, self.tile) for cells in self.grid_hw)
        return list(itertools.product(*axes))

    def without_margins(self) -> list[scipy.sparse.csr_array]:
        """For each axis, the matrix that takes the grid to one that covers exactly the picture."""
        ends = [size / self.stride for size in self.size_hw]
        return [overlaps(0, end, math.ceil(end), cells) for end, cells in zip(ends, self.grid_hw, strict=True)]

    def run(self, run_tiles: Callable[[list[Pixels]], Iterable[Maps]], pixels: Pixels) -> Maps:
        """Joins the maps of all the tiles."""
        pixels = np.pad(pixels, [*self.margins, (0, 0)], mode="symmetric") if np.any(self.margins) else pixels
        by_tile = run_tiles([pixels[rows.pixels, columns.pixels] for rows, columns in self.tiles])
        maps = next(iter(by_tile)) if len(self.tiles) == 1 else self._blended(by_tile)
        if not np.any(self.margins):
            return maps
        down, across = self.without_margins()
        return {head: np.ascontiguousarray(down @ cells @ across.T) for head, cells in maps.items()}

    def _blended(self, by_tile: Iterable[Maps]) -> Maps:
        maps: Maps = collections.defaultdict(lambda: np.zeros(self.grid_hw, np.float32))
        for (rows, columns), own in zip(self.tiles, by_tile, strict=True):
            weights = rows.weights[:, None] * columns.weights
            for head, cells in own.items():
                maps[head][rows.cells, columns.cells] += weights * cells
        return dict(maps)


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
    step = 256 if min(size_hw) <= 1024 else 128
    return size_hw if size_hw in _UNPADDED_SIZES else tuple(round_up(size, step) for size in size_hw)
