"""Decides which frame a data set's points were labelled in, and moves them onto the upright image."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfds_builders import images
from tfds_builders.annotations.base import Relative
from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile

# For each EXIF orientation: whether the axes swap, and then whether x and y are mirrored.
_ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
# Stray clicks are ignored: points less than this share of a side beyond the edge, and up to this share of all points.
_STRAY = 0.02
# With fewer points than this, their pattern says nothing.
_FEW_POINTS = 3


class Header(NamedTuple):
    stored_wh: tuple[int, int]
    orientation: int

    @property
    def upright_wh(self) -> tuple[int, int]:
        return self.stored_wh[::-1] if _ORIENTATIONS[self.orientation][0] else self.stored_wh


def read_header(file: SourceFile) -> Header:
    with images.open_image(file.read(), str(file)) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    """Call it before the image is loaded."""
    orientation = images.exif_orientation(image)
    is_turned_already = image.format == "TIFF" and _ORIENTATIONS[orientation][0]
    return Header(image.size[::-1] if is_turned_already else image.size, orientation)


@dataclasses.dataclass(frozen=True)
class Labels:
    """One image's points, with what is known of the frame that they lie in."""

    name: str
    points_xy: Points
    header: Header
    labelled_wh: tuple[float, float] | None

    @property
    def has_own_size(self) -> bool:
        return self.labelled_wh is not None and not isinstance(self.labelled_wh, Relative)

    def frame(self, on_stored: bool) -> tuple[int, int]:
        return self.header.stored_wh if on_stored else self.header.upright_wh

    def misfits(self, on_stored: bool) -> int:
        """The points that speak against the frame. A recorded size of another shape makes them all do so."""
        if self.labelled_wh and self.has_own_size:
            return 0 if _same_shape(self.labelled_wh, self.frame(on_stored)) else max(1, len(self.points_xy))
        return 0 if self.labelled_wh else _far_outside(self.points_xy, self.frame(on_stored))

    def placed(self, on_stored: bool) -> Points:
        """On the upright image. A recorded size that fits only the other frame overrules `on_stored`."""
        points_xy = self.points_xy
        if self.labelled_wh:
            on_stored = on_stored != bool(self.misfits(on_stored))
            if self.misfits(on_stored):
                raise InputError(
                    "it is {}x{} but was labelled at {:g}x{:g}, another shape. It may have been cropped or turned "
                    "since: use the image that was labelled.".format(*self.header.upright_wh, *self.labelled_wh)
                )
            if self.labelled_wh != self.frame(on_stored):
                points_xy = points_xy / self.labelled_wh * self.frame(on_stored)
        if not on_stored:
            return points_xy
        swaps, *mirrors = _ORIENTATIONS[self.header.orientation]
        points_xy = points_xy[:, ::-1] if swaps else points_xy
        return np.where(mirrors, self.header.upright_wh - points_xy, points_xy)


def lie_on_stored_pixels(labels: Sequence[Labels], *, presumed: bool) -> bool:
    """One answer for a whole data set, as one tool has labelled it. Only photos with a quarter turn give evidence."""
    turned = [own for own in labels if own.header.stored_wh != own.header.upright_wh]
    lead = sum(own.misfits(presumed) - own.misfits(not presumed) for own in turned)
    on_stored = presumed != (lead > _STRAY * sum(len(own.points_xy) for own in turned))
    for own in turned:
        against = own.misfits(on_stored)
        if (
            not own.labelled_wh
            and against >= max(_FEW_POINTS, len(own.points_xy) / 10)
            and not own.misfits(not on_stored)
        ):
            raise InputError(
                f"{own.name} was labelled {'upright' if on_stored else 'as stored'}, unlike other photos that have an "
                "EXIF rotation. Label all with one tool, or give the labelled width and height."
            )
    return on_stored


def check_units_and_axes(labels: Sequence[Labels], *, on_stored: bool) -> None:
    """Refuses points without a recorded size whose pattern shows that they are not x and y in pixels."""
    bare = [own for own in labels if not own.labelled_wh and len(own.points_xy)]
    if not bare:
        return
    everyone = np.concatenate([own.points_xy for own in bare])
    outside = sum(own.misfits(on_stored) for own in bare)
    if_swapped = sum(_far_outside(own.points_xy[:, ::-1], own.frame(on_stored)) for own in bare)
    if outside >= max(_FEW_POINTS, _STRAY * len(everyone)) and if_swapped <= outside / 10:
        raise InputError(
            f"{outside} of {len(everyone)} points lie outside their images, and would fit with x and y swapped. Put x "
            "first, or head the columns `y x`."
        )
    are_large = all(min(own.header.stored_wh) >= 200 for own in bare)
    if are_large and len(everyone) > _FEW_POINTS and (everyone.max(axis=0) > 50).all() and everyone.max() <= 101:
        raise InputError(
            "All points lie within 100 pixels of the top left corner. If they are percentages, head the columns `x%` "
            "and `y%`. If they are pixels, add the columns image_width and image_height."
        )


def _far_outside(points_xy: Points, size_wh: tuple[int, int]) -> int:
    return int((np.abs(points_xy / size_wh - 0.5) > 0.5 + _STRAY).any(axis=1).sum())


def _same_shape(one_wh: tuple[float, float], other_wh: tuple[float, float]) -> bool:
    """Allows for the rounding of a resize."""
    tolerance = 0.01 + 1 / min(*one_wh, *other_wh)
    return bool(abs(np.log(one_wh[0] / one_wh[1] * other_wh[1] / other_wh[0])) <= tolerance)
