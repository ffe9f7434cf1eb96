"""Refuses impossible settings before any work starts."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from chs_jax.config.update_rules import UPDATE_RULES
from chs_jax.model.encoder import ENCODER_STRIDE
from chs_jax.model.network import CHSNet
from chs_jax.model.precision import TRAINING_PRECISIONS
from tfds_builders.errors import InputError
from tfds_builders.records import Recipe

_RULES: dict[str, tuple[Callable[[Any], bool], list[str]]] = {
    "over 0": (
        lambda value: value is None or 0 < value < math.inf,
        [
            "batch_size",
            "checkpoint_minutes",
            "data.max_scale",
            "data.min_scale",
            "epochs",
            "eval_every_epochs",
            "log_every_steps",
            "loss.density_scale",
            "optimizer.cosine_epochs",
            "optimizer.learning_rate",
            "optimizer.max_gradient_norm",
        ],
    ),
    "0 or more": (
        lambda value: 0 <= value < math.inf,
        ["eval_from_epoch", "loss.pooled_weight", "optimizer.l2", "optimizer.warmup_epochs"],
    ),
    "from 0 to 1": (
        lambda value: 0 <= value <= 1,
        [
            "data.blank_probability",
            "data.flip_probability",
            "data.grey_probability",
            "data.person_probability",
            "loss.max_blend",
            "loss.max_noise_ratio",
            "optimizer.final_rate_ratio",
            "optimizer.freeze_statistics_at",
        ],
    ),
    "at least 0 and under 1": (lambda value: 0 <= value < 1, ["data.rehearsal_probability", "optimizer.average_decay"]),
    f"positive multiples of {ENCODER_STRIDE}": (
        lambda sides: all(side > 0 and not side % ENCODER_STRIDE for side in sides),
        ["loss.pooled_sides"],
    ),
    "from 0 to 2147483647": (lambda value: 0 <= value < 2**31, ["seed"]),
    f"a positive multiple of {ENCODER_STRIDE}": (lambda value: value > 0 and not value % ENCODER_STRIDE, ["data.crop"]),
    f"one of {', '.join(TRAINING_PRECISIONS)}": (lambda value: value in TRAINING_PRECISIONS, ["precision"]),
    " or ".join(UPDATE_RULES): (lambda value: value in UPDATE_RULES, ["optimizer.rule"]),
    "validation, test or none": (lambda value: value in ("validation", "test", "none"), ["select_on"]),
    "one or more different names": (lambda value: 0 < len(value) == len(set(value)), ["data.datasets"]),
}


def check(config: ConfigDict) -> None:
    for wanted, (holds, keys) in _RULES.items():
        for key in keys:
            if not holds(config[key]):
                raise InputError(f"{key} must be {wanted}, not {config[key]!r}.")
    if config.data.min_scale > config.data.max_scale:
        raise InputError(f"data.min_scale must be at most data.max_scale, which is {config.data.max_scale}.")
    if config.data.rehearsal_probability and not config.init_from:
        raise InputError("data.rehearsal_probability needs init_from, the model that labels the scenes.")
    for section, kind in [("model", CHSNet), ("data", Recipe)]:
        try:
            kind(**fields_of(kind, config[section]))
        except ValueError as error:
            raise InputError(f"{section}.{str(error).rstrip('.')}.") from error


def fields_of(kind: Any, section: ConfigDict) -> dict[str, Any]:
    """The settings in `section` that are fields of the dataclass `kind`."""
    return {field.name: section[field.name] for field in dataclasses.fields(kind) if field.name in section}
