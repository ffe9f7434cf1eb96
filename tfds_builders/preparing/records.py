"""From one labelled image to one record. Every builder goes through here."""

import dataclasses
import hashlib
import io
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from PIL import Image

from tfds_builders import images
from tfds_builders.common.density import KERNEL, KERNELS, SIGMA, Density, Points, density_map, inside
from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import POSITIVE, Rule, Settings, one_of
from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.placement import Header, Labels, header_of

# From the least to the most held out.
SPLITS = ("train", "validation", "test")
# The split of images whose labels are hidden. It is not called "test", so that nothing scores it as empty.
UNLABELLED = "unlabelled"
# The value of `drawn_from` where the user has given no splits.
ALL = "all"


@dataclasses.dataclass(frozen=True)
class Recipe(Settings):
    """The settings that decide what a record holds. Prepared folders are named by a digest of its `repr`."""

    sigma: Annotated[float, Rule("over 0 and at most 256 pixels", lambda sigma: 0 < sigma <= 256)] = SIGMA
    kernel: Annotated[str, one_of(KERNELS)] = KERNEL
    min_side: Annotated[int, POSITIVE] = images.ResizeRule.min_side
    max_side: int = images.ResizeRule.max_side

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", float(self.sigma))  # So that 15 and 15.0 name the same data.
        super().__post_init__()
        if self.min_side > self.max_side:
            raise InputError(f"min_side must lie between 1 and max_side ({self.max_side}), not {self.min_side}.")

    @property
    def resize_rule(self) -> images.ResizeRule:
        return images.ResizeRule(self.min_side, self.max_side)


@dataclasses.dataclass(frozen=True)
class RawImage:
    """An image and its labels, as found in the raw data."""

    name: str
    image: SourceFile
    # None: the labels are not known.
    points_xy: Points | None
    labelled_size_wh: tuple[float, float] | None = None
    # The benchmarks' own loaders put their labels on the pixels as stored.
    ignore_exif: bool = True
    # Set if a hash of its name chose the image's split. It is then the split that the user gave, or `ALL`.
    drawn_from: str | None = None

    def labels(self, header: Header) -> Labels:
        points_xy = np.zeros((0, 2)) if self.points_xy is None else self.points_xy
        return Labels(str(self.image), points_xy, header, self.labelled_size_wh)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        points = None if self.points_xy is None else short_digest(self.points_xy.tobytes())
        drawn = [self.drawn_from] if self.drawn_from else []
        return self.name, self.image.stamp, points, self.labelled_size_wh, self.ignore_exif, *drawn


@dataclasses.dataclass(frozen=True)
class IndexEntry:
    """What is known of a record without reading it."""

    name: str
    # People as labelled; of them, the points outside the image and those that repeat another.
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


def make_record(sample: RawImage, recipe: Recipe, *, on_stored_pixels: bool) -> tuple[dict[str, Any], IndexEntry]:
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
    digests = (short_digest(original), short_digest(labels.points_xy.tobytes()))
    entry = IndexEntry(sample.name, count, *stray_points(points_xy, image.size), upright.width, *digests)
    return record, dataclasses.replace(entry, drawn_from=sample.drawn_from, record_checksum=_checksum(record))


def stray_points(points_xy: Points, size_wh: tuple[int, int]) -> tuple[int, int]:
    """How many lie outside the image, and how many repeat another."""
    return int((~inside(points_xy, size_wh)).sum()), len(points_xy) - len(np.unique(points_xy, axis=0))


def refuse_mostly_outside(entries: list[IndexEntry], origin: object) -> None:
    outside, people = sum(entry.outside for entry in entries), sum(max(entry.heads, 0) for entry in entries)
    if 2 * outside > people:
        raise InputError(
            f"{outside} of the {people} points in {origin} lie outside their images, as in "
            f"{max(entries, key=lambda entry: entry.outside).name}. Were x and y swapped, or the images shrunk since?"
        )


def short_digest(content: bytes) -> str:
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
