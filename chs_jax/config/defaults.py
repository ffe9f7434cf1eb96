"""A config with every key at its default. docs/config.md says what each one means."""

import contextlib
import contextvars
import dataclasses
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from flax import traverse_util
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from chs_jax.config.sections import PREFIXES, keys_of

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
    defaults = {key: _default(field) for owner in PREFIXES for key, field in keys_of(owner).items()}
    config = ConfigDict(traverse_util.unflatten_dict(defaults, sep=".")).lock()
    config.update_from_flattened_dict(_replaced.get({}))
    return config


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default is not None:
        return field.default
    optional = typing.get_args(field.type)[0] if typing.get_origin(field.type) is Annotated else field.type
    return placeholder(typing.get_args(optional)[0])
