"""The part of a fixed camera's picture that is labelled, and so the only part that its model counts."""

import base64
import dataclasses
import functools
import io
import math

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from chs_jax.model.network import NEUTRAL_COLOUR
from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError


@dataclasses.dataclass(frozen=True)
class Mask:
    """It stretches over a picture of any size that has its shape."""

    # A one-bit PNG in base64, as the model's description stores it.
    encoded: str = dataclasses.field(repr=False)

    @classmethod
    def of(cls, inside: Bool[np.ndarray, "height width"]) -> Mask:
        buffer = io.BytesIO()
        Image.fromarray(inside).save(buffer, "PNG")
        return cls(base64.b64encode(buffer.getvalue()).decode())

    @functools.cached_property
    def picture(self) -> Image.Image:
        return Image.open(io.BytesIO(base64.b64decode(self.encoded)), formats=["PNG"]).convert("1")

    def check_fits(self, size_wh: tuple[int, int]) -> None:
        (width, height), (own_width, own_height) = size_wh, self.picture.size
        if not math.isclose(width / height, own_width / own_height, rel_tol=0.02):
            raise InputError(
                f"The mask is for one camera's pictures of {own_width}x{own_height}, and does not fit one of "
                f"{width}x{height}."
            )

    def inside(self, size_hw: tuple[int, ...]) -> Bool[np.ndarray, "height width"]:
        return np.asarray(self.picture.resize((size_hw[1], size_hw[0]), Image.Resampling.NEAREST))

    def blank(self, pixels: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "height width 3"]:
        """Hides the rest of the picture, so that people there are neither learnt as nobody nor counted."""
        return np.where(self.inside(pixels.shape)[..., None], pixels, np.array(NEUTRAL_COLOUR, np.uint8))

    def touched(self, grid_hw: tuple[int, int]) -> Bool[np.ndarray, "rows columns"]:
        """The cells that lie at least partly inside."""
        return np.asarray(self.picture.convert("F").resize(grid_hw[::-1], Image.Resampling.BOX)) > 0

    def holds(self, fractions_xy: Points) -> Bool[np.ndarray, " people"]:
        """A point beyond the picture belongs to the nearest pixel."""
        x, y = (fractions_xy * self.picture.size).clip(0, np.subtract(self.picture.size, 1)).astype(int).T
        return np.asarray(self.picture)[y, x]
