"""From one labelled image to one record. Every builder goes through here."""

import dataclasses
import io
import zlib
from typing import Any

import numpy as np
from PIL import Image

from tfds_builders import images
from tfds_builders.density import KERNELS, Density, Points, density_map, inside
from tfds_builders.errors import InputError
from tfds_builders.sources import SourceFile


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings that decide what a record holds."""

    sigma: float = 15.0
    kernel: str = "fixed"
    min_side: int = 512
    max_side: int = 2048

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", float(self.sigma))  # So that 15 and 15.0 name the same data.
        if not 0 < self.sigma <= 256:
            raise InputError(f"sigma must be over 0 and at most 256 pixels, not {self.sigma}.")
        if self.kernel not in KERNELS:
            raise InputError(f"kernel must be one of {KERNELS}, not {self.kernel!r}.")
        if not 1 <= self.min_side <= self.max_side:
            raise InputError(f"min_side must lie between 1 and max_side ({self.max_side}), not {self.min_side}.")

    @property
    def resize_rule(self) -> images.ResizeRule:
        return images.ResizeRule(self.min_side, self.max_side)


@dataclasses.dataclass(frozen=True)
class Sample:
    """An image and its labels, as found in the raw data."""

    name: str
    image: SourceFile
    points_xy: Points

    @property
    def fingerprint(self) -> tuple[object, ...]:
        return self.name, self.image.stamp, zlib.crc32(self.points_xy.tobytes())


@dataclasses.dataclass(frozen=True)
class Entry:
    """What is known of a record without reading it."""

    name: str
    heads: int
    outside: int
    repeats: int


def make_record(sample: Sample, recipe: Recipe) -> tuple[dict[str, Any], Entry]:
    encoded = sample.image.read()
    with images.open_image(encoded, str(sample.image)) as stored:
        is_plain = stored.format in ("JPEG", "PNG") and stored.mode in ("RGB", "L")
        is_plain = is_plain and images.exif_orientation(stored) == 1 and not stored.has_transparency_data
        upright = images.upright_rgb(stored)
    image = recipe.resize_rule.apply(upright)
    if not is_plain or image is not upright:
        encoded = _encode(image, lossless=image.width >= upright.width)
    # Dividing first keeps a point on the far edge exactly on it.
    points_xy = sample.points_xy if image is upright else sample.points_xy / upright.size * image.size
    record = {
        "image": encoded,
        "points": points_xy.astype(np.float32),
        "density": _compressible(density_map(points_xy, image.size, recipe.sigma, recipe.kernel)),
        "count": len(points_xy),
        "name": sample.name,
    }
    outside = int((~inside(points_xy, image.size)).sum())
    return record, Entry(sample.name, len(points_xy), outside, len(points_xy) - len(np.unique(points_xy, axis=0)))


def _encode(image: Image.Image, *, lossless: bool) -> bytes:
    buffer = io.BytesIO()
    # Saving a bare copy drops the metadata, which would otherwise rotate or tint the picture a second time.
    bare = Image.fromarray(np.asarray(image))
    if lossless:
        bare.save(buffer, "PNG", compress_level=1)
    else:
        bare.save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


def _compressible(density: Density) -> Density:
    """Rounds to 11 significant bits, which halves the size on disk and moves the sum by about a millionth."""
    return ((density.view(np.uint32) + np.uint32(1 << 12)) & np.uint32(0xFFFFE000)).view(np.float32)
