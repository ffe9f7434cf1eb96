"""Turns `--config` and `--config.KEY=VALUE` into a checked config."""

import difflib
import json
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from chs_jax.config import fine_tuning
from chs_jax.config.checks import check
from chs_jax.config.defaults import default_config, replacing_defaults
from chs_jax.config.sections import FIELDS, type_of
from chs_jax.data.prepared import OWN_FOLDER
from chs_jax.learning.loss import describe_term
from chs_jax.user_code import run_file
from chs_jax.weights.locate import open_model
from tfds_builders.common.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# The configs sit inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(
    name_or_path: str, overrides: Mapping[str, str] | None = None, resumed: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Reads a config as the commands do. `overrides` are the texts of `--config.KEY=VALUE` flags, by key.

    `resumed` holds the settings of the run that is to go on, if there is one.

    >>> chs_jax.load_config("shb", {"epochs": "10"}).epochs
    10
    """
    path = _locate(name_or_path)
    config = _read(path, overrides or {}, {})
    if resumed and resumed["init_from"] and config.init_from in (None, resumed["init_from"]):
        config = _read(
            path, overrides or {}, fine_tuning.defaults_on_resume(resumed) | {"init_from": resumed["init_from"]}
        )
    elif config.init_from:
        own_labels = OWN_FOLDER in config.data.datasets
        defaults = fine_tuning.defaults_from(open_model(config.init_from), on_own_labels=own_labels)
        config = _read(path, overrides or {}, defaults | {"init_from": config.init_from})
    check(config)
    return config


def run_config_file(name_or_path: str) -> None:
    """Only for what the file registers."""
    _read(_locate(name_or_path), {}, {})


def _read(path: Path, overrides: Mapping[str, str], defaults: Mapping[str, Any]) -> ConfigDict:
    try:
        with replacing_defaults(defaults):
            config = run_file(path)["get_config"]()
    except Exception as error:  # The file is the user's own code.
        raise InputError(f"{path}: get_config() failed with {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path}: get_config() must return the edited result of default_config().")
    known = flatten(default_config())
    for key in [*flatten(config), *overrides]:
        if key not in known:
            close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
            raise InputError(f"There is no config key {key!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    if missing := [key for key in known if key not in flatten(config)]:
        raise InputError(f"{path} lacks the key {missing[0]!r}. Start get_config() from default_config().")
    config.update_from_flattened_dict({key: _parse(key, text, known[key]) for key, text in overrides.items()})
    return config


def flatten(config: ConfigDict) -> dict[str, Any]:
    return traverse_util.flatten_dict(config.to_dict(), sep=".")


def as_json(config: ConfigDict) -> dict[str, Any]:
    """Loss terms are code, so they are given by name."""
    return json.loads(json.dumps(config.to_dict(), default=describe_term))


def _locate(name_or_path: str) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("[!_]*.py"))}
    path = Path(name_or_path).expanduser()
    if name_or_path not in shipped and not path.is_file():
        raise InputError(f"There is no config {name_or_path!r}. Give a .py file, or one of: {', '.join(shipped)}.")
    return shipped.get(name_or_path, path)


def _parse(key: str, text: str, default: Any) -> Any:
    if default is None and text.lower() in ("", "none"):
        return None
    kind = type_of(FIELDS[key])
    try:
        if typing.get_origin(kind) is tuple:
            element = own if (own := typing.get_args(kind)[0]) in (int, float) else str
            return tuple(
                element(part.strip(" '\""))
                for part in re.sub(r"^[(\[](.*)[)\]]$", r"\1", text).split(",")
                if part.strip()
            )
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        return kind(text)
    except (KeyError, ValueError) as error:
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}.get(kind, "a list such as 8,16")
        raise InputError(f"{key} must be {wanted}, not {text!r}.") from error
