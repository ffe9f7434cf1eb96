"""Runs the Python files that a user names on the command line: configs, and those given to `--import`."""

import functools
import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from tfds_builders.common.errors import InputError


def run_file(path: Path) -> dict[str, Any]:
    """Returns the file's names. As a script can, it can import the files beside it."""
    return _run_once(path.resolve(), path.read_bytes())


@functools.cache
def _run_once(path: Path, content: bytes) -> dict[str, Any]:
    """Like a module, it runs only once, since TFDS refuses to register a builder twice. An edit runs it again."""
    sys.path.append(str(path.parent))
    return runpy.run_path(str(path))


def import_named(name: str) -> None:
    """Runs a .py file, or imports an installed module."""
    try:
        if name.endswith(".py"):
            run_file(Path(name).expanduser())
        else:
            importlib.import_module(name)
    except Exception as error:  # It is the user's own code.
        raise InputError(f"--import={name} failed with {type(error).__name__}: {error}") from error
