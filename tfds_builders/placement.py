"""Moves points from the frame they were labelled in onto the upright image."""

import numpy as np

from tfds_builders.density import Points, inside
from tfds_builders.errors import InputError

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


def place(
    points_xy: Points,
    upright_wh: tuple[int, int],
    orientation: int,
    labelled_wh: tuple[float, float] | None,
    *,
    ignore_exif: bool,
) -> Points:
    """Labels lie on the upright picture or on the pixels as stored. `ignore_exif` decides where they fit both."""
    swaps, *mirrors = _ORIENTATIONS[orientation]
    stored_wh = (upright_wh[1], upright_wh[0]) if swaps else upright_wh
    frames = {False: upright_wh, True: stored_wh}
    if labelled_wh is not None:
        fitting = [on_stored for on_stored, size_wh in frames.items() if _same_shape(labelled_wh, size_wh)]
        if not fitting:
            raise InputError(
                f"it is {upright_wh[0]}x{upright_wh[1]} but was labelled at {labelled_wh[0]:g}x{labelled_wh[1]:g}, "
                "another shape. It may have been cropped or turned since: use the image that was labelled."
            )
        on_stored = ignore_exif if ignore_exif in fitting else fitting[0]
        if labelled_wh != frames[on_stored]:
            points_xy = points_xy / labelled_wh * frames[on_stored]
    else:
        outside = {on_stored: (~inside(points_xy, size_wh)).sum() for on_stored, size_wh in frames.items()}
        # One stray click in a crowd is no evidence.
        other_fits_better = outside[ignore_exif] - outside[not ignore_exif] > 0.02 * len(points_xy)
        on_stored = ignore_exif != other_fits_better
    if not on_stored:
        return points_xy
    points_xy = points_xy[:, ::-1] if swaps else points_xy
    return np.where(mirrors, upright_wh - points_xy, points_xy)


def _same_shape(one_wh: tuple[float, float], other_wh: tuple[float, float]) -> bool:
    """Allows for the rounding of a resize."""
    tolerance = 0.01 + 1 / min(*one_wh, *other_wh)
    return abs(np.log(one_wh[0] / one_wh[1] * other_wh[1] / other_wh[0])) <= tolerance
