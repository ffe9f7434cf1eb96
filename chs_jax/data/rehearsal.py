"""Made-up crowds, labelled by the starting model. Training on them too keeps a fine-tuned model from forgetting."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from chs_jax.data.decoded import DecodedImage
from chs_jax.data.made_up_crowds import draw_crowd
from chs_jax.data.prepared import PreparedImage
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from chs_jax.weights.folder import Model
from chs_jax.weights.zoom import Zoom
from tfds_builders.images import ResizeRule, read_image

_SCENES = 64
_MOST_PHOTOS = 24


def make_scenes(model: Model, items: Sequence[PreparedImage], *, crop: int, seed: int, precision: str) -> bytes:
    """The contents of a safetensors file, with each scene's JPEG and the model's density cells for it."""
    side = crop * 5 // 4
    photos = [item.read().picture() for item in items[:: len(items) // _MOST_PHOTOS + 1]]
    # Each scene is counted at the size at which it is trained on.
    at_own_size = dataclasses.replace(model, resize_rule=ResizeRule(side, side), zoom=Zoom(), mask=None)
    counter = Counter(at_own_size, precision=precision)
    rng = np.random.default_rng(seed)
    jpegs = [draw_crowd(rng, side, photos) for _ in range(_SCENES)]
    predictions = counter.predict_many(jpegs)
    tensors = {f"jpeg/{number}": np.frombuffer(jpeg, np.uint8) for number, jpeg in enumerate(jpegs)}
    return safetensors.numpy.save(tensors | {"cells": np.stack([prediction.cells for prediction in predictions])})


def read_scenes(content: bytes, *, with_points: bool) -> list[DecodedImage]:
    """The points are read off the model's density, which takes a moment."""
    tensors, scenes = safetensors.numpy.load(content), []
    for number, cells in enumerate(tensors["cells"]):
        pixels = np.asarray(read_image(tensors[f"jpeg/{number}"].tobytes()))
        labels = Prediction(pixels.shape[:2], {"labels": cells})
        scenes.append(DecodedImage(pixels, labels.points_xy if with_points else np.zeros((0, 2)), labels.density))
    return scenes
