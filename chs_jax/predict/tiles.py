"""Cuts an image of any size into pieces of a few sizes, so that memory and compilations stay bounded."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from chs_jax.model.encoder import ENCODER_STRIDE

MAX_TILE = 1280
OVERLAP = 192


@dataclasses.dataclass(frozen=True)
class Span:
    """One tile's extent along one axis."""

    pixels: slice
    cells: slice
    # The tile's share of each of its cells. The shares of overlapping tiles add up to 1.
    weights: Float[np.ndarray, " cells"]


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def spans(size: int, stride: int, max_tile: int = MAX_TILE) -> list[Span]:
    """Covers `size` pixels, a multiple of 16, with as few equal tiles as will do. Neighbours fade into each other."""
    tiles = 1 if size <= max_tile else math.ceil((size - OVERLAP) / (max_tile - OVERLAP))
    length = round_up(math.ceil((size + (tiles - 1) * OVERLAP) / tiles), ENCODER_STRIDE)
    starts = np.linspace(0, (size - length) // ENCODER_STRIDE, tiles).round().astype(int) * ENCODER_STRIDE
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
