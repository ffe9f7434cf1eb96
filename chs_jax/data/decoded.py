"""A labelled image in memory."""

import dataclasses

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from chs_jax.weights.mask import Mask
from chs_jax.weights.zoom import Zoom
from tfds_builders.common.density import Density, Points, rebin
from tfds_builders.images import resized


@dataclasses.dataclass(frozen=True, eq=False)
class DecodedImage:
    pixels: UInt8[np.ndarray, "height width 3"]
    points_xy: Points
    # NaN all over, if the image has no labels.
    density: Density

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def picture(self) -> Image.Image:
        return Image.fromarray(self.pixels)

    def at_working_size(self, zoom: Zoom) -> DecodedImage:
        """As a model that counted it rightly would see it, but never enlarged: that is left to the scale jitter."""
        people = np.zeros((1, 1)) if np.isnan(self.density[0, 0]) else self.density
        size_wh = min(zoom.choose(self.size_wh, lambda _: people), self.size_wh)
        if size_wh == self.size_wh:
            return self
        points_xy = self.points_xy * np.divide(size_wh, self.size_wh)
        return DecodedImage(np.asarray(resized(self.picture(), size_wh)), points_xy, rebin(self.density, size_wh[::-1]))

    def within(self, mask: Mask) -> DecodedImage:
        mask.check_fits(self.size_wh)
        points_xy = self.points_xy[mask.holds(self.points_xy / self.size_wh)]
        # Each person inside keeps a whole unit, and none outside adds to it.
        density = self.density * mask.inside(self.density.shape)
        density *= len(points_xy) / max(density.sum(), 1e-6)
        return DecodedImage(mask.blank(self.pixels), points_xy, density)
