"""CHS-Net crowd counting in JAX: `chs_jax.load("runs/sha").predict("square.jpg").count`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chs_jax.model.loss import cross_head_loss
    from chs_jax.model.network import CHSNet
    from chs_jax.predict.counter import Counter, load
    from chs_jax.predict.heatmap import draw_heatmap
    from chs_jax.predict.prediction import Prediction
    from tfds_builders.errors import InputError
    from tfds_builders.images import read_image

__all__ = ["CHSNet", "Counter", "InputError", "Prediction", "cross_head_loss", "draw_heatmap", "load", "read_image"]

# Imported on first use, so that `chs --help` does not wait for JAX.
_MODULES = {
    "CHSNet": "chs_jax.model.network",
    "Counter": "chs_jax.predict.counter",
    "InputError": "tfds_builders.errors",
    "Prediction": "chs_jax.predict.prediction",
    "cross_head_loss": "chs_jax.model.loss",
    "draw_heatmap": "chs_jax.predict.heatmap",
    "load": "chs_jax.predict.counter",
    "read_image": "tfds_builders.images",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
