"""Covers part of a crop with another picture, so that a run sees more of what is rare in the same number of steps."""

import dataclasses

import numpy as np

from chs_jax.data.augment import Augmentation, Crop
from chs_jax.data.decoded import DecodedImage

# As shares of the crop's side.
_SIDES = (0.25, 0.5)
# Patterns and crowds are hardest to tell apart when they are fine, so patches are shrunk further than crops.
_SHRINKING = (0.3, 1.0)
# Below this, a dense crowd's heads are less than a pixel or two wide.
_MIN_CROWD_SCALE = 0.4


def covered(crop: Crop, source: DecodedImage, settings: Augmentation, rng: np.random.Generator) -> Crop:
    """Pastes a square from `source` over whole cells of the crop. Its people replace those behind it."""
    cells = len(crop.people)
    stride, patch_cells = settings.crop // cells, max(1, round(cells * rng.uniform(*_SIDES)))
    side, shrinking = patch_cells * stride, rng.uniform(*_SHRINKING)
    min_scale = max((side + 1) / min(source.size_wh), _MIN_CROWD_SCALE if len(source.points_xy) else 0)
    scale = max(shrinking * rng.uniform(settings.min_scale, settings.max_scale), min_scale)
    cut = dataclasses.replace(settings, crop=side, min_scale=scale, max_scale=scale)
    patch = cut(source, rng, stride, with_points=crop.points_xy is not None)

    column, row = rng.integers(cells - patch_cells, size=2, endpoint=True)
    left, top = column * stride, row * stride
    pixels, people, points_xy = crop.inputs.copy(), crop.people.copy(), crop.points_xy
    pixels[top : top + side, left : left + side] = patch.inputs
    people[row : row + patch_cells, column : column + patch_cells] = patch.people
    if points_xy is not None and patch.points_xy is not None:
        is_visible = ((points_xy < (left, top)) | (points_xy >= (left + side, top + side))).any(axis=1)
        points_xy = np.concatenate([points_xy[is_visible], np.add(patch.points_xy, (left, top))])
    return Crop(pixels, people, points_xy)
