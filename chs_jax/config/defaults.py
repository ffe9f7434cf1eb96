"""Every setting and its default. docs/config.md says what each one means."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from chs_jax.model.network import CHSNet, architecture
from tfds_builders.records import Recipe

_replaced: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("replaced defaults")


@contextlib.contextmanager
def replacing_defaults(settings: Mapping[str, Any]) -> Iterator[None]:
    """A config file that is run meanwhile starts from these, so all that it sets itself comes before them."""
    token = _replaced.set(settings)
    try:
        yield
    finally:
        _replaced.reset(token)


def default_config() -> ConfigDict:
    """The paper's recipe for ShanghaiTech Part A, or in a run with `init_from`, the defaults for fine-tuning."""
    config = ConfigDict()
    config.data = {
        "datasets": ("shanghaitech/part_a",),
        "source": placeholder(str),
        "cache": placeholder(str),
        "labels": (),
        "ignore_exif": False,
        "boxes": "auto",
        "mask": placeholder(str),
        **dataclasses.asdict(Recipe()),
        "crop": 512,
        "min_scale": 0.75,
        "max_scale": 1.25,
        "grey_probability": 0.12,
        "flip_probability": 0.5,
        "blank_probability": 0.0,
        "person_probability": 0.0,
        "rehearsal_probability": 0.0,
    }
    config.model = architecture(CHSNet())
    config.loss = {
        "max_noise_ratio": 0.1,
        "max_blend": 1.0,
        "density_scale": 100.0,
        "pooled_weight": 0.0,
        "pooled_sides": (32, 128),
    }
    config.optimizer = {
        "rule": "adam",
        "learning_rate": 4e-5,
        "final_rate_ratio": 0.1,
        "cosine_epochs": placeholder(int),
        "warmup_epochs": 0.0,
        "l2": 1e-5,
        "max_gradient_norm": placeholder(float),
        "average_decay": 0.0,
        "freeze_statistics_at": 1.0,
    }
    config.encoder_weights = "imagenet"
    config.init_from = placeholder(str)
    config.precision = "auto"
    config.batch_size = placeholder(int)
    config.epochs = 1000
    config.seed = 0
    config.select_on = "validation"
    config.eval_every_epochs = 5
    config.eval_from_epoch = 0
    config.checkpoint_minutes = 5.0
    config.log_every_steps = 20
    config.update_from_flattened_dict(_replaced.get({}))
    return config.lock()
