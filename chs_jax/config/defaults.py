"""A config with every key at its default. docs/config.md says what each one means."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from chs_jax.config.sections import FIELDS, type_of

_replaced: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("replaced defaults")


@contextlib.contextmanager
def replacing_defaults(settings: Mapping[str, Any]) -> Iterator[None]:
    """Meanwhile `default_config` returns these values, so whatever a config file then sets overrides them."""
    token = _replaced.set(settings)
    try:
        yield
    finally:
        _replaced.reset(token)


def default_config() -> ConfigDict:
    """The paper's recipe for ShanghaiTech Part A, or in a run with `init_from`, the defaults for fine-tuning.

    >>> config = default_config()
    >>> config.model.stride = 4
    >>> config.optimizer.learning_rate
    4e-05
    """
    defaults = {key: placeholder(type_of(own)) if own.default is None else own.default for key, own in FIELDS.items()}
    config = ConfigDict(traverse_util.unflatten_dict(defaults, sep=".")).lock()
    config.update_from_flattened_dict(_replaced.get({}))
    return config
