"""The defaults of a run that starts from a model. Whatever a config file or a flag sets overrides them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from chs_jax.data.augment import Augmentation
from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet, architecture
from chs_jax.weights.folder import Model

# A model remembers these of the run that made it.
_CARRIED = (
    "licence",
    "data.kernel",
    "data.crop",
    "loss.max_noise_ratio",
    "loss.max_blend",
    "loss.squared_weight",
    "loss.pooled_weight",
    "loss.pooled_sides",
)
_STATISTICS = "optimizer.freeze_statistics_at"

# For a few images of the user's own. docs/own-data.md gives the reasons.
RECIPE: dict[str, Any] = {
    "epochs": None,
    "select_on": "none",
    "data.min_scale": 1.0,
    "data.max_scale": 1.0,
    "data.grey_probability": 0.0,
    "data.person_probability": 0.5,
    "data.rehearsal_probability": 0.4,
    "loss.max_noise_ratio": 0.0,
    "optimizer.rule": "muon",
    "optimizer.learning_rate": 2.5e-4,
    "optimizer.final_rate_ratio": 0.02,
    "optimizer.warmup_epochs": 0.5,
    "optimizer.l2": 0.0,
    "optimizer.max_gradient_norm": 1.0,
    _STATISTICS: 0.0,
}
_CROPS_PER_CUBE_ROOT_OF_IMAGES = 300
# For the same time, more and smaller crops teach more.
_MAX_CROP = 256
# The learning rate changes once an epoch, so it needs a few in order to fall.
_MIN_EPOCHS = 4


def fitted_epochs(images: int) -> int:
    """The number of crops grows with the cube root of the number of images."""
    return max(_MIN_EPOCHS, round(_CROPS_PER_CUBE_ROOT_OF_IMAGES * math.cbrt(images) / images))


def carried_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a run's model needs in order to be continued. Statistics that ended frozen are to stay so."""
    return {key: settings[key] for key in _CARRIED} | {_STATISTICS: float(settings[_STATISTICS] == 1)}


def defaults_from(model: Model, *, on_own_labels: bool) -> dict[str, Any]:
    settings = {f"model.{key}": value for key, value in architecture(model.network).items()}
    sizes = dataclasses.asdict(model.resize_rule) | dataclasses.asdict(model.zoom)
    settings |= {f"data.{key}": value for key, value in sizes.items()}
    settings |= {"data.sigma": model.sigma, "loss.density_scale": model.density_scale}
    # For a model that carries no settings: a crop that its pictures fill.
    cell = model.network.cell
    settings["data.crop"] = min(Augmentation.crop // cell, math.ceil(model.resize_rule.min_side / cell)) * cell
    settings |= {key: model.settings[key] for key in (*_CARRIED, _STATISTICS) if key in model.settings}
    if on_own_labels:
        settings |= RECIPE | {"data.crop": min(settings["data.crop"], _MAX_CROP // cell * cell)}
    return settings | ({"data.crop": tile} if (tile := ENCODERS[model.network.encoder].tile) else {})


def defaults_on_resume(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A run keeps the values that it began with, so it needs neither its starting model nor an unchanged recipe."""
    return {key: saved[key] for key in (*defaults_from(Model(CHSNet(), {}), on_own_labels=True), *_CARRIED)}
