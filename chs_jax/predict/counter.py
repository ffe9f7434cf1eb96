"""Counts people in pictures of any size. Commands, validation and evaluation all count through here."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import UInt8

from chs_jax.model.encoder import ENCODER_STRIDE
from chs_jax.model.network import HEADS
from chs_jax.model.precision import compute_dtype
from chs_jax.predict import tiles
from chs_jax.predict.forward import TileRunner
from chs_jax.predict.prediction import Prediction
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from tfds_builders.density import rebin
from tfds_builders.errors import InputError
from tfds_builders.images import ImageLike, read_image, snapshot
from tfds_builders.parallel import ordered_map, usable_cores


class NotFiniteError(InputError):
    """The network's output holds NaN or infinity."""


def load(model: str | os.PathLike[str] | None = None, *, precision: str = "auto") -> "Counter":
    """Opens a model folder, or the selected checkpoint of a workdir. Without one, the bundled model."""
    return Counter(open_model(model), precision=precision)


class Counter:
    """A model on this host's devices. Safe to call from several threads, which then share the devices out."""

    def __init__(self, model: Model, *, precision: str = "auto") -> None:
        self.model = model
        self.heads = HEADS[model.network.heads]
        try:
            network = model.network.clone(dtype=compute_dtype(precision), axis_name=None)
        except ValueError as error:
            raise InputError(str(error)) from error
        self._run = TileRunner(network, model.variables)
        # Enough to keep every device busy while others decode.
        self.threads = self._run.tiles_in_flight + (1 if jax.default_backend() == "cpu" else min(usable_cores(), 8))

    def predict(self, image: ImageLike) -> Prediction:
        """Counts the people in a file, its bytes, a PIL image, or an RGB uint8 array."""
        picture = read_image(image)
        pixels = np.asarray(self.model.resize_rule.apply(picture))
        if mask := self.model.mask:
            mask.check_fits(picture.size)
            maps = {
                head: cells * mask.touched(cells.shape) for head, cells in self._head_cells(mask.blank(pixels)).items()
            }
        else:
            maps = self._head_cells(pixels)
        if not all(np.isfinite(cells).all() for cells in maps.values()):
            raise NotFiniteError("The model's count is not finite, so its weights are damaged or have diverged.")
        return Prediction((picture.height, picture.width), maps)

    def predict_many(self, images: Iterable[ImageLike]) -> Iterator[Prediction]:
        """Yields predictions in order, decoding ahead and using every local device. `images` may reuse one buffer."""
        return ordered_map(self.predict, map(snapshot, images), self.threads)

    def _head_cells(self, pixels: UInt8[np.ndarray, "height width 3"]) -> dict[str, np.ndarray]:
        height, width, _ = pixels.shape
        stride = self.model.network.stride
        # The network floors sizes to a multiple of 16, so mirror the last rows and columns up to the next one.
        overhang = [(0, -height % ENCODER_STRIDE), (0, -width % ENCODER_STRIDE), (0, 0)]
        pixels = np.pad(pixels, overhang, mode="symmetric")
        shape = (pixels.shape[0] // stride, pixels.shape[1] // stride)
        maps = {head: np.zeros(shape, np.float32) for head in self.heads}
        for rows, columns in itertools.product(*(tiles.spans(size, stride) for size in pixels.shape[:2])):
            weights = rows.weights[:, None] * columns.weights / np.float32(self.model.density_scale)
            for head, padded in self._run(pixels[rows.pixels, columns.pixels]).items():
                maps[head][rows.cells, columns.cells] += weights * padded[: weights.shape[0], : weights.shape[1]]
        if pixels.shape[:2] == (height, width):
            return maps
        grid_hw = (math.ceil(height / stride), math.ceil(width / stride))
        return {head: rebin(cells, grid_hw, (0, 0, width / stride, height / stride)) for head, cells in maps.items()}
