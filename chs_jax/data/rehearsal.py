"""Made-up crowds, labelled by the starting model. Training on them too keeps a fine-tuned model from forgetting."""

import dataclasses
import io
from collections.abc import Sequence

import numpy as np
import safetensors.numpy
from PIL import Image

from chs_jax.data.datasets import Item
from chs_jax.data.decoded import Decoded
from chs_jax.data.made_up_crowds import draw_crowd
from chs_jax.predict.counter import Counter
from chs_jax.weights.folder import Model
from tfds_builders.density import rebin
from tfds_builders.images import ResizeRule

_SCENES = 64
_MOST_PHOTOS = 24


def make_scenes(model: Model, items: Sequence[Item], *, crop: int, seed: int, precision: str) -> bytes:
    """The contents of a safetensors file, with each scene's JPEG and the model's density cells for it."""
    side = crop * 5 // 4
    photos = [item.read().image for item in items[:: len(items) // _MOST_PHOTOS + 1]]
    counter = Counter(dataclasses.replace(model, resize_rule=ResizeRule(side, side), mask=None), precision=precision)
    rng = np.random.default_rng(seed)
    jpegs = [draw_crowd(rng, side, photos) for _ in range(_SCENES)]
    predictions = counter.predict_many(Image.open(io.BytesIO(jpeg)) for jpeg in jpegs)
    tensors = {f"jpeg/{number}": np.frombuffer(jpeg, np.uint8) for number, jpeg in enumerate(jpegs)}
    return safetensors.numpy.save(tensors | {"cells": np.stack([prediction.cells for prediction in predictions])})


def read_scenes(content: bytes) -> list[Decoded]:
    tensors, scenes = safetensors.numpy.load(content), []
    for number, cells in enumerate(tensors["cells"]):
        pixels = np.asarray(Image.open(io.BytesIO(tensors[f"jpeg/{number}"].tobytes())))
        scenes.append(Decoded(pixels, rebin(cells, pixels.shape[:2])))
    return scenes
