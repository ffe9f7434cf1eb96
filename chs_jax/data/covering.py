"""Covers parts of a crop with pictures of nobody, so that a run sees many more of them in the same number of steps."""

import dataclasses

import numpy as np

from chs_jax.data.augment import Augmentation, Crop
from chs_jax.data.decoded import DecodedImage

# As shares of the crop's side.
_SIDES = (0.25, 0.5)
# A pattern passes for a crowd when its parts are as small as distant heads, so patches are shrunk further than crops.
_SHRINKING = (0.3, 1.0)


def covered(crop: Crop, nobody: DecodedImage, settings: Augmentation, rng: np.random.Generator) -> Crop:
    """Pastes a square from `nobody` over whole cells of the crop, and removes the people behind it."""
    cells = len(crop.people)
    stride, patch_cells = settings.crop // cells, max(1, round(cells * rng.uniform(*_SIDES)))
    side, shrinking = patch_cells * stride, rng.uniform(*_SHRINKING)
    scale = max(shrinking * rng.uniform(settings.min_scale, settings.max_scale), (side + 1) / min(nobody.size_wh))
    patch = dataclasses.replace(settings, crop=side, min_scale=scale, max_scale=scale)(nobody, rng, stride)

    column, row = rng.integers(cells - patch_cells, size=2, endpoint=True)
    left, top = column * stride, row * stride
    pixels, people, points_xy = crop.inputs.copy(), crop.people.copy(), crop.points_xy
    pixels[top : top + side, left : left + side] = patch.inputs
    people[row : row + patch_cells, column : column + patch_cells] = 0
    if points_xy is not None:
        points_xy = points_xy[((points_xy < (left, top)) | (points_xy >= (left + side, top + side))).any(axis=1)]
    return Crop(pixels, people, points_xy)
