"""Makes a training crop: the paper's scale, crop, greyscale and flip, and some optional changes."""

import dataclasses
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow
from jaxtyping import Float, Real, UInt8
from PIL import Image

from chs_jax.data import degrade
from chs_jax.data.decoded import DecodedImage
from chs_jax.model.network import NEUTRAL_COLOUR
from tfds_builders.common.density import Density, Points, inside, rebin
from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import FRACTION, NOT_NEGATIVE, POSITIVE, UNDER_ONE, Settings

# Left, top, right, bottom.
Box = tuple[float, float, float, float]


class Crop(NamedTuple):
    # Pixels, until a frozen encoder has turned them into features.
    inputs: Real[np.ndarray, "side side channels"]
    # In each cell of stride x stride pixels.
    people: Float[np.ndarray, "cells cells"]
    # Those inside the crop, in its pixels. None unless they were asked for.
    points_xy: Points | None


@dataclasses.dataclass(frozen=True)
class Augmentation(Settings):
    """The keys of the config's `data` section that say how crops are made."""

    crop: Annotated[int, POSITIVE] = 512
    min_scale: Annotated[float, POSITIVE] = 0.75
    max_scale: Annotated[float, POSITIVE] = 1.25
    grey_probability: Annotated[float, FRACTION] = 0.12
    flip_probability: Annotated[float, FRACTION] = 0.5
    blank_probability: Annotated[float, FRACTION] = 0.0
    person_probability: Annotated[float, FRACTION] = 0.0
    light_probability: Annotated[float, FRACTION] = 0.0
    blur_probability: Annotated[float, FRACTION] = 0.0
    sharpen_probability: Annotated[float, FRACTION] = 0.0
    compression_probability: Annotated[float, FRACTION] = 0.0
    # Whether every epoch takes the same crops, so that a frozen encoder's features can be kept.
    fixed_crops: bool = False
    # How many patches from the training images of nobody cover parts of a crop, on average.
    empty_patches: Annotated[float, NOT_NEGATIVE] = 0.0
    # That a patch from a training image with people covers part of a crop.
    crowd_patch_probability: Annotated[float, FRACTION] = 0.0
    # That a rehearsal scene takes an image's turn.
    rehearsal_probability: Annotated[float, UNDER_ONE] = 0.0
    # That an unlabelled image takes an image's turn, in a run that has some.
    unlabelled_probability: Annotated[float, UNDER_ONE] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_scale > self.max_scale:
            raise InputError(f"min_scale must be at most max_scale, which is {self.max_scale}.")
        for key in ("empty_patches", "crowd_patch_probability"):
            if self.fixed_crops and getattr(self, key):
                raise InputError(f"{key} must be 0 with fixed_crops, where each crop comes from one image alone.")

    def __call__(self, image: DecodedImage, rng: np.random.Generator, stride: int, with_points: bool = False) -> Crop:
        padded = _at_least(image, self.crop)
        box = self._choose_box(padded.density, rng)
        picture = _resample(padded.pixels, box, self.crop)
        people = rebin(padded.density, (self.crop // stride,) * 2, box)
        points_xy = _points_in(image, box) * self.crop if with_points else None
        for change, probability in [
            (degrade.sharpened, self.sharpen_probability),
            (degrade.blurred, self.blur_probability),
            (degrade.relit, self.light_probability),
            (degrade.compressed, self.compression_probability),
        ]:
            picture = change(picture, rng) if probability and rng.random() < probability else picture
        if rng.random() < self.grey_probability:
            picture = picture.convert("L").convert("RGB")
        if rng.random() < self.flip_probability:
            picture, people = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), people[:, ::-1]
            points_xy = None if points_xy is None else (self.crop, 0) + points_xy * (-1, 1)
        if rng.random() < self.blank_probability:
            return Crop(_blank(self.crop, rng), np.zeros_like(people), np.zeros((0, 2)) if with_points else None)
        return Crop(_as_array(picture), people, points_xy)

    def _choose_box(self, density: Density, rng: np.random.Generator) -> Box:
        """The part of the image that becomes the crop. Choosing it first means that only its pixels are resampled."""
        height, width = density.shape
        scale = rng.uniform(self.min_scale, self.max_scale)
        if min(height, width) * scale < self.crop:
            scale = 1
        room = [int(size * scale) - self.crop for size in (width, height)]
        corner = [int(rng.integers(most, endpoint=True)) for most in room]
        # `any` would be true of an unlabelled image's NaN.
        if self.person_probability and rng.random() < self.person_probability and density.max() > 0:
            corner = (_random_person(density, rng) * scale - rng.uniform(0, self.crop, 2)).clip(0, room).tolist()
        left, top = (edge / scale for edge in corner)
        return left, top, min(left + self.crop / scale, width), min(top + self.crop / scale, height)


def _points_in(image: DecodedImage, box: Box) -> Points:
    """As fractions of the box. Points that were labelled outside the image are left out, as in its density."""
    fractions_xy = (image.points_xy[inside(image.points_xy, image.size_wh)] - box[:2]) / np.subtract(box[2:], box[:2])
    return fractions_xy[inside(fractions_xy, (1, 1))]


def _as_array(crop: Image.Image) -> UInt8[np.ndarray, "side side 3"]:
    """Views Pillow's memory through Arrow, so that the copy can release the GIL, which `np.asarray` holds."""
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


def _resample(pixels: UInt8[np.ndarray, "height width 3"], box: Box, side: int) -> Image.Image:
    reach = 2 + (box[2] - box[0]) / side  # Of the filter, beyond the box.
    left, top = (int(max(0, edge - reach)) for edge in box[:2])
    window = Image.fromarray(np.ascontiguousarray(pixels[top : int(box[3] + reach), left : int(box[2] + reach)]))
    return window.resize(
        (side, side), Image.Resampling.BILINEAR, (box[0] - left, box[1] - top, box[2] - left, box[3] - top)
    )


def _at_least(image: DecodedImage, side: int) -> DecodedImage:
    """Puts an image that is smaller than the crop on an empty canvas."""
    height, width = image.density.shape
    if min(height, width) >= side:
        return image
    density = np.pad(image.density, [(0, max(0, side - height)), (0, max(0, side - width))])
    pixels = np.full((*density.shape, 3), NEUTRAL_COLOUR, np.uint8)
    pixels[:height, :width] = image.pixels
    return DecodedImage(pixels, image.points_xy, density)
