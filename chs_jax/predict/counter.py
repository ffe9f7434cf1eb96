"""Counts people in pictures of any size. Commands, validation and evaluation all count through here."""

import functools
import os
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from chs_jax.backends.choice import for_this_device
from chs_jax.predict import tiles
from chs_jax.predict.forward import TileRunner
from chs_jax.predict.prediction import Prediction
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from chs_jax.weights.zoom import Size
from tfds_builders.common.errors import InputError
from tfds_builders.common.threads import ordered_map, usable_cores
from tfds_builders.images import ImageLike, read_image, resized, snapshot


class NotFiniteError(InputError):
    """The network's output holds NaN or infinity."""


def load(
    model: str | os.PathLike[str] | None = None, *, precision: str = "auto", encoder_weights: str | None = None
) -> Counter:
    """Opens "bundled" (the default), "accurate", a model folder, or the selected checkpoint of a workdir.

    `encoder_weights` is a local copy of a frozen encoder's weights, which are otherwise downloaded once.

    >>> counter = chs_jax.load()
    >>> counter.model.network.encoder
    'resnet18'
    """
    return Counter(open_model(model).with_encoder(encoder_weights), precision=precision)


class Counter:
    """A model on this host's devices. Safe to call from several threads, which then share the devices out.

    >>> counter = chs_jax.load()
    >>> counts = [result.count for result in counter.predict_many(["photo.jpg", "photo.jpg"])]
    >>> counts == [counter.predict("photo.jpg").count] * 2
    True
    """

    def __init__(self, model: Model, *, precision: str = "auto") -> None:
        self.model = model = model.with_encoder()
        network = for_this_device(model.network, precision, inference=True)
        self._run = TileRunner(network, network.arithmetic.prepared(model.whole_variables()))
        # Enough to keep every device busy while others decode.
        self.threads = self._run.requests_in_flight + (1 if jax.default_backend() == "cpu" else min(usable_cores(), 8))

    def predict(self, image: ImageLike) -> Prediction:
        """Counts the people in a file, its bytes, a PIL image, or an RGB uint8 array."""
        picture = read_image(image)
        if self.model.mask:
            self.model.mask.check_fits(picture.size)

        @functools.cache
        def at(size_wh: Size) -> Prediction:
            # On a GPU, copying an array back from Pillow would take a good part of the count's time.
            is_ready = isinstance(image, np.ndarray) and image.shape == (*size_wh[::-1], 3)
            maps = self._people(np.asarray(image if is_ready else resized(picture, size_wh)))
            return Prediction((picture.height, picture.width), maps, self.model.calibration)

        return at(self.model.zoom.choose(self.model.resize_rule.size_for(picture.size), lambda size: at(size).cells))

    def predict_many(self, images: Iterable[ImageLike]) -> Iterator[Prediction]:
        """Yields predictions in order, decoding ahead and using every local device. `images` may reuse one buffer."""
        return ordered_map(self.predict, map(snapshot, images), self.threads)

    def _people(self, pixels: tiles.Pixels) -> tiles.Maps:
        mask = self.model.mask
        maps = tiles.Tiling.of(self.model.network, pixels.shape[:2]).run(
            self._run, mask.blank(pixels) if mask else pixels
        )
        if not all(np.isfinite(cells).all() for cells in maps.values()):
            raise NotFiniteError("The model's count is not finite, so its weights are damaged or have diverged.")
        people = {head: cells / np.float32(self.model.density_scale) for head, cells in maps.items()}
        return {head: cells * mask.touched(cells.shape) for head, cells in people.items()} if mask else people
