"""CHS-Net crowd counting in JAX: `chs_jax.load("runs/sha").predict("square.jpg").count`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chs_jax.backends.choice import for_this_device as for_this_device
    from chs_jax.config.loading import load_config as load_config
    from chs_jax.learning.loss import LossInputs as LossInputs
    from chs_jax.model.encoders import register_encoder as register_encoder
    from chs_jax.model.encoders.base import Encoder as Encoder
    from chs_jax.model.encoders.base import EncoderModule as EncoderModule
    from chs_jax.model.loss import cross_head_loss as cross_head_loss
    from chs_jax.model.network import CHSNet as CHSNet
    from chs_jax.predict.counter import Counter as Counter
    from chs_jax.predict.counter import load as load
    from chs_jax.predict.heatmap import draw_heatmap as draw_heatmap
    from chs_jax.predict.prediction import Prediction as Prediction
    from chs_jax.training.loop import train as train
    from tfds_builders.common.errors import InputError as InputError
    from tfds_builders.images import read_image as read_image

# Imported on first use, so that `chs --help` does not wait for JAX.
_MODULES = {
    "CHSNet": "chs_jax.model.network",
    "Counter": "chs_jax.predict.counter",
    "Encoder": "chs_jax.model.encoders.base",
    "EncoderModule": "chs_jax.model.encoders.base",
    "InputError": "tfds_builders.common.errors",
    "LossInputs": "chs_jax.learning.loss",
    "Prediction": "chs_jax.predict.prediction",
    "cross_head_loss": "chs_jax.model.loss",
    "draw_heatmap": "chs_jax.predict.heatmap",
    "for_this_device": "chs_jax.backends.choice",
    "load": "chs_jax.predict.counter",
    "load_config": "chs_jax.config.loading",
    "read_image": "tfds_builders.images",
    "register_encoder": "chs_jax.model.encoders",
    "train": "chs_jax.training.loop",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
