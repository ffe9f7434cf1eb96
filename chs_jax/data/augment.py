"""The paper's augmentation: greyscale, scale, crop and flip."""

import dataclasses

import numpy as np
import pyarrow
from jaxtyping import Float, UInt8
from PIL import Image

from chs_jax.data.decoded import Decoded
from chs_jax.model.network import NEUTRAL_COLOUR
from tfds_builders.density import rebin


@dataclasses.dataclass(frozen=True)
class Augmentation:
    crop: int
    stride: int
    min_scale: float = 0.75
    max_scale: float = 1.25
    grey_probability: float = 0.12
    flip_probability: float = 0.5
    blank_probability: float = 0.0
    person_probability: float = 0.0

    def __call__(
        self, example: Decoded, rng: np.random.Generator
    ) -> tuple[UInt8[np.ndarray, "crop crop 3"], Float[np.ndarray, "cells cells"]]:
        """Returns a crop, and the people in each of its stride x stride cells."""
        pixels, density = _at_least(example, self.crop)
        height, width = density.shape
        scale = rng.uniform(self.min_scale, self.max_scale)
        if min(height, width) * scale < self.crop:
            scale = 1
        # Choosing the crop first means that only its own pixels are resampled.
        room = [int(size * scale) - self.crop for size in (width, height)]
        corner = [int(rng.integers(most, endpoint=True)) for most in room]
        if self.person_probability and rng.random() < self.person_probability and density.any():
            corner = (_random_person(density, rng) * scale - rng.uniform(0, self.crop, 2)).clip(0, room).tolist()
        left, top = (edge / scale for edge in corner)
        box = (left, top, min(left + self.crop / scale, width), min(top + self.crop / scale, height))
        crop = _resample(pixels, box, self.crop)
        target = rebin(density, (self.crop // self.stride,) * 2, box)
        if rng.random() < self.grey_probability:
            crop = crop.convert("L").convert("RGB")
        if rng.random() < self.flip_probability:
            crop, target = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT), target[:, ::-1]
        if rng.random() < self.blank_probability:
            return _blank(self.crop, rng), np.zeros_like(target)
        return _as_array(crop), target


def _as_array(crop: Image.Image) -> UInt8[np.ndarray, "side side 3"]:
    """`np.asarray` copies under the GIL. Arrow shows Pillow's four bytes a pixel, and NumPy copies without it."""
    if 4 * crop.width * crop.height > Image.core.get_block_size():  # It is not in one piece.
        return np.asarray(crop)
    padded = pyarrow.array(crop).values.to_numpy().reshape(crop.height, crop.width, 4)
    return np.stack([padded[..., channel] for channel in range(3)], axis=-1)


def _random_person(density: Float[np.ndarray, "height width"], rng: np.random.Generator) -> Float[np.ndarray, "2"]:
    """The x and y of a place drawn in proportion to the people there."""

    def draw(weights: np.ndarray) -> int:
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    y = draw(density.sum(axis=1).astype(float))
    return np.array([draw(density[y].astype(float)), y]) + 0.5


def _blank(side: int, rng: np.random.Generator) -> UInt8[np.ndarray, "side side 3"]:
    """Nobody there: a flat or softly shaded colour, at times with a camera's noise."""
    colour = rng.uniform(-30, 285) + rng.normal(0, rng.choice([0, 40]), 3)
    corners = colour + rng.normal(0, rng.choice([0, 30]), (2, 2, 1))
    shaded = Image.fromarray(corners.clip(0, 255).astype(np.uint8)).resize((side, side), Image.Resampling.BILINEAR)
    return (
        (np.asarray(shaded) + rng.normal(0, rng.choice([0, 0, 3, 12]), (side, side, 3))).clip(0, 255).astype(np.uint8)
    )


def _resample(
    pixels: UInt8[np.ndarray, "height width 3"], box: tuple[float, float, float, float], side: int
) -> Image.Image:
    reach = 2 + (box[2] - box[0]) / side  # Of the filter, beyond the box.
    left, top = (int(max(0, edge - reach)) for edge in box[:2])
    window = Image.fromarray(np.ascontiguousarray(pixels[top : int(box[3] + reach), left : int(box[2] + reach)]))
    return window.resize(
        (side, side), Image.Resampling.BILINEAR, (box[0] - left, box[1] - top, box[2] - left, box[3] - top)
    )


def _at_least(example: Decoded, side: int) -> Decoded:
    """Puts an image that is smaller than the crop on an empty canvas."""
    height, width = example.density.shape
    if min(height, width) >= side:
        return example
    density = np.pad(example.density, [(0, max(0, side - height)), (0, max(0, side - width))])
    pixels = np.full((*density.shape, 3), NEUTRAL_COLOUR, np.uint8)
    pixels[:height, :width] = example.pixels
    return Decoded(pixels, density)
