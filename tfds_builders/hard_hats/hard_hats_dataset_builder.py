"""Photos of workers, without the mirrored margins that made them square."""

import dataclasses
import io

import numpy as np
from jaxtyping import Int

from tfds_builders.annotations.formats import read_annotations
from tfds_builders.common.density import Points, inside
from tfds_builders.common.sources import SourceFile
from tfds_builders.common.threads import ordered_map, usable_cores
from tfds_builders.images import read_image
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import paired_samples, set_aside
from tfds_builders.preparing.records import RawImage

# Rows compared on each side of a mirror line, and the fewest that a margin has.
_DEPTH = 8
# Across a mirror line, rows differ by at most this share of what rows as far apart usually do.
_MAX_MISMATCH = 0.4


class HardHats(CrowdBuilder):
    HOMEPAGE = "https://github.com/parangeomkar/helmet-detection-tensorflow"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download the repository at {HOMEPAGE}."
    DOWNLOAD_NAMES = "helmet|hat"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        name = r"(hard_hat_workers\d+)"
        photos = paired_samples(files, rf"images/{name}\.png", rf"annotations/{name}\.xml", _centres)
        validation, train = set_aside(list(ordered_map(_without_margins, photos, usable_cores())), 30)
        return {"train": train, "validation": validation}


def _centres(file: SourceFile) -> Points:
    """The class `person` repeats some of the same people."""
    return read_annotations(file)[1][0].points(("head", "helmet"))


def _without_margins(photo: RawImage) -> RawImage:
    grey = np.asarray(read_image(photo.image.read()).convert("L"), np.int16)
    top, left = _margin(grey), _margin(grey.T)
    size_wh = (grey.shape[1] - 2 * left, grey.shape[0] - 2 * top)

    def read() -> bytes:
        buffer = io.BytesIO()
        inner = read_image(photo.image.read()).crop((left, top, left + size_wh[0], top + size_wh[1]))
        inner.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()

    points_xy = np.subtract(photo.points_xy, (left, top))  # type: ignore[arg-type]
    image = dataclasses.replace(photo.image, read=read)
    return dataclasses.replace(photo, image=image, points_xy=points_xy[inside(points_xy, size_wh)])


def _margin(grey: Int[np.ndarray, "height width"]) -> int:
    """How many rows at the top mirror those below them. There are as many at the bottom."""
    grey, candidates = np.ascontiguousarray(grey[:, ::8]), np.arange(_DEPTH, len(grey) * 2 // 5)
    steps, mismatch = np.arange(_DEPTH), np.zeros(len(candidates))
    for rows in (grey, grey[::-1]):
        outer = rows[candidates[:, None] - 1 - steps]
        # The mirror line may lie between two rows, or on one.
        mismatch += np.min([np.abs(outer - rows[candidates[:, None] + steps + gap]).mean((1, 2)) for gap in (0, 1)], 0)
    return int(candidates[mismatch.argmin()]) if mismatch.min() < _MAX_MISMATCH * np.median(mismatch) else 0
