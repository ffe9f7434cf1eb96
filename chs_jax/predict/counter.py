"""Counts people in pictures of any size. Commands, validation and evaluation all count through here."""

import functools
import itertools
import math
import os
import queue
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from chs_jax.model.encoder import ENCODER_STRIDE
from chs_jax.model.network import HEADS, CHSNet, Variables, normalise, transposed
from chs_jax.model.precision import compute_dtype
from chs_jax.predict import tiles
from chs_jax.predict.prediction import Prediction
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from tfds_builders.density import rebin
from tfds_builders.errors import InputError
from tfds_builders.images import ImageLike, read_image
from tfds_builders.parallel import ordered_map, usable_cores


def load(model: str | os.PathLike[str] | None = None, *, precision: str = "auto") -> "Counter":
    """Opens a model folder, or the selected checkpoint of a workdir. Without one, the bundled model."""
    return Counter(open_model(model), precision=precision)


class Counter:
    """A model on this host's devices. Safe to call from several threads, which then share the devices out."""

    def __init__(self, model: Model, *, precision: str = "auto") -> None:
        self.model = model
        self.heads = HEADS[model.network.heads]
        try:
            self._network = model.network.clone(dtype=compute_dtype(precision), axis_name=None)
        except ValueError as error:
            raise InputError(str(error)) from error
        on_cpu = jax.default_backend() == "cpu"
        # An accelerator gets a second tile in flight, whose transfer hides behind the first one's arithmetic.
        slots = jax.local_devices() * (1 if on_cpu else 2)
        # Last in, first out: a caller with one picture at a time stays on one device, and compiles for it alone.
        self._idle: queue.LifoQueue[jax.Device] = queue.LifoQueue()
        for device in reversed(slots):
            self._idle.put(device)
        self._variables_on = functools.cache(functools.partial(_placed, model.variables))
        # Enough to keep every device busy while others decode.
        self.threads = len(slots) + (1 if on_cpu else min(usable_cores(), 8))

    def predict(self, image: ImageLike) -> Prediction:
        """Counts the people in a file, a PIL image, or an RGB uint8 array."""
        picture = read_image(image)
        pixels = np.asarray(self.model.resize_rule.apply(picture))
        return Prediction((picture.height, picture.width), self._head_cells(pixels))

    def predict_many(self, images: Iterable[ImageLike]) -> Iterator[Prediction]:
        """Yields predictions in order, decoding ahead and using every local device."""
        return ordered_map(self.predict, images, self.threads)

    def _head_cells(self, pixels: UInt8[np.ndarray, "height width 3"]) -> dict[str, np.ndarray]:
        height, width, _ = pixels.shape
        stride = self._network.stride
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

    def _run(self, tile: UInt8[np.ndarray, "height width 3"]) -> dict[str, np.ndarray]:
        # An upright tile lies on its side, as the kernels then do, and shares a wide tile's compilation.
        sideways = tile.shape[0] > tile.shape[1]
        tile = tile.swapaxes(0, 1) if sideways else tile
        valid_hw = tile.shape[:2]
        padded = np.pad(tile, [*((0, spare) for spare in np.subtract(tiles.bucket(valid_hw), valid_hw)), (0, 0)])
        device = self._idle.get()
        try:
            variables = self._variables_on(device, sideways)
            maps = jax.device_get(_forward(self._network, variables, padded, np.array(valid_hw, np.int32)))
        finally:
            self._idle.put(device)
        return {head: cells.T if sideways else cells for head, cells in maps.items()}


def _placed(variables: Variables, device: jax.Device, sideways: bool) -> Variables:
    return jax.device_put(transposed(variables) if sideways else variables, device)


@functools.partial(jax.jit, static_argnums=0)
def _forward(
    network: CHSNet, variables: Variables, pixels: UInt8[Array, "height width 3"], valid_hw: Int[Array, "2"]
) -> dict[str, Float[Array, "rows columns"]]:
    maps: Any = network.apply(variables, normalise(pixels)[None], valid_hw=valid_hw)
    return {head: batch[0] for head, batch in maps.items()}
