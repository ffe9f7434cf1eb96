"""Reads `data.mask`, and confines a data set to it."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from chs_jax.data.prepared import PreparedImage, Splits
from chs_jax.predict.regions import read_regions
from chs_jax.weights.mask import Mask
from tfds_builders.common.errors import InputError, errors_about
from tfds_builders.common.threads import ordered_map, usable_cores
from tfds_builders.images import open_image, upright_rgb
from tfds_builders.preparing.records import UNLABELLED

# The value of `data.mask` that drops a model's own mask.
WHOLE_PICTURE = "whole"
_MAX_GREY_SHARE = 0.1


def read_mask(setting: str, splits: Splits) -> Mask | None:
    """From a picture that is white where people are labelled, or from polygons in the source images' pixels."""
    if setting == WHOLE_PICTURE:
        return None
    path = Path(setting).expanduser()
    inside = _filled_polygons(path, splits) if path.suffix.lower() == ".json" else _white_part(path)
    if not inside.any():
        raise InputError(f"data.mask: {path} leaves nothing of the picture.")
    return Mask.of(inside)


def _white_part(path: Path) -> np.ndarray:
    with open_image(path, f"data.mask: {path}") as picture:
        if picture.has_transparency_data and picture.convert("RGBA").getchannel("A").getextrema()[0] == 0:
            raise InputError(
                "it is partly transparent, which could mean either. Make the labelled part white, the rest black."
            )
        grey = np.asarray(upright_rgb(picture).convert("L"))
    shades = grey / max(grey.max(), 1)  # Some tools save 0 and 1.
    if ((shades > 0.25) & (shades < 0.75)).mean() > _MAX_GREY_SHARE or shades.min() > 0.5:
        raise InputError(f"data.mask: {path} must be white where people are labelled, and black elsewhere.")
    return shades > 0.5


def _filled_polygons(path: Path, splits: Splits) -> np.ndarray:
    items = [item for own in splits.values() for item in own]
    width, prepared = items[0].entry.source_width, items[0].read().picture()
    if other := next((item for item in items if item.entry.source_width != width), None):
        raise InputError(
            f"data.mask: polygons need pictures of one size, but {items[0].name} and {other.name} differ. "
            "Give a black and white picture instead."
        )
    canvas = Image.new("1", (width, round(width * prepared.height / prepared.width)))
    for region in read_regions(path).values():
        ImageDraw.Draw(canvas).polygon(region.corners_xy.ravel().tolist(), fill=1)
    return np.asarray(canvas)


def within(mask: Mask | None, splits: Splits) -> Splits:
    """The same items, with only the pixels and the people that lie inside the mask."""
    if mask is None:
        return splits

    def confine(item: PreparedImage) -> PreparedImage:
        masked = dataclasses.replace(item, mask=mask)
        with errors_about(item.name):
            people = len(masked.read().points_xy)
        digest = hashlib.sha256(f"{item.entry.points_digest}{mask.encoded}".encode()).hexdigest()[:12]
        return dataclasses.replace(masked, entry=dataclasses.replace(item.entry, heads=people, points_digest=digest))

    return {
        split: items if split == UNLABELLED else list(ordered_map(confine, items, usable_cores()))
        for split, items in splits.items()
    }
