"""From one labelled image to one record. Every builder goes through here."""

import dataclasses
import hashlib
import io
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from tfds_builders import images
from tfds_builders.density import KERNELS, Density, Points, density_map, inside
from tfds_builders.errors import InputError
from tfds_builders.placement import Header, Labels, header_of
from tfds_builders.sources import SourceFile

# The split of images whose labels are hidden. It is not called "test", so that nothing scores it as empty.
UNLABELLED = "unlabelled"
# What an image was drawn from, where the user has given no splits.
ALL = "all"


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
    # None: the labels are not known.
    points_xy: Points | None
    labelled_size_wh: tuple[float, float] | None = None
    # The benchmarks' own loaders put their labels on the pixels as stored.
    ignore_exif: bool = True
    # Where chance has put the image into its split: the split that the user gave, or `ALL`.
    drawn_from: str | None = None

    def labels(self, header: Header) -> Labels:
        points_xy = np.zeros((0, 2)) if self.points_xy is None else self.points_xy
        return Labels(str(self.image), points_xy, header, self.labelled_size_wh)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        points = None if self.points_xy is None else _digest(self.points_xy.tobytes())
        drawn = [self.drawn_from] if self.drawn_from else []
        return self.name, self.image.stamp, points, self.labelled_size_wh, self.ignore_exif, *drawn


@dataclasses.dataclass(frozen=True)
class Entry:
    """What is known of a record without reading it."""

    name: str
    heads: int
    outside: int
    repeats: int
    source_width: int
    # Of the source image's bytes, and of the points.
    image_digest: str
    points_digest: str
    drawn_from: str | None = None
    # Of the record's own image and points.
    record_checksum: int | None = None

    def describes(self, record: Mapping[str, Any]) -> bool:
        """`record` has its image still encoded."""
        return record["count"] == self.heads and self.record_checksum in (None, _checksum(record))


def _checksum(record: Mapping[str, Any]) -> int:
    return zlib.crc32(record["image"], zlib.crc32(record["points"].tobytes()))


def make_record(sample: Sample, recipe: Recipe, *, on_stored_pixels: bool) -> tuple[dict[str, Any], Entry]:
    encoded = original = sample.image.read()
    with images.open_image(encoded, str(sample.image)) as stored:
        labels = sample.labels(header_of(stored))
        is_plain = stored.format in ("JPEG", "PNG") and stored.mode in ("RGB", "L") and not stored.has_transparency_data
        upright = images.upright_rgb(stored)
        points_xy = labels.placed(on_stored_pixels)
    image = recipe.resize_rule.apply(upright)
    if not is_plain or labels.header.orientation != 1 or image is not upright:
        encoded = _encode(image, lossless=image.width >= upright.width)
    if image is not upright:
        points_xy = points_xy / upright.size * image.size  # Dividing first keeps a point on the far edge on it.
    if sample.points_xy is None:
        count, density = -1, np.full((1, 1), np.nan, np.float32)
    else:
        count, density = len(points_xy), _compressible(density_map(points_xy, image.size, recipe.sigma, recipe.kernel))
    record = {
        "image": encoded,
        "points": np.float32(points_xy),
        "density": density,
        "count": count,
        "name": sample.name,
    }
    outside = int((~inside(points_xy, image.size)).sum())
    repeats = len(points_xy) - len(np.unique(points_xy, axis=0))
    digests = (_digest(original), _digest(labels.points_xy.tobytes()))
    return record, Entry(
        sample.name, count, outside, repeats, upright.width, *digests, sample.drawn_from, _checksum(record)
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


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
