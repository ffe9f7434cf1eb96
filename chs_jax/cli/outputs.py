"""Keeps a command's outputs off the user's own files, and file names from garbling the terminal."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from chs_jax.drawings import Drawing
from tfds_builders.common.errors import InputError

_BEGINNING_BYTES = 2**16


class Output(NamedTuple):
    """A file that a command will write."""

    # None where it was not asked for.
    path: Path | None
    # A pattern for how the command's own files of this kind begin. None for a drawing, which is known by its name.
    # A spreadsheet that saves a table again drops the quotes, so an edited table no longer matches.
    beginning: bytes | None = None


def guard_outputs(outputs: Iterable[Output], inputs: Iterable[Path | None] = ()) -> None:
    """Every command calls this before it starts work. An output may replace only an earlier one of its kind."""
    existing = {}
    for path, beginning in outputs:
        if path and path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file.")
        if path and path.is_file():
            existing[_identity(path)] = path, beginning
    for path in filter(None, inputs if existing else ()):
        if path.exists() and (output := existing.get(_identity(path))):
            raise InputError(f"Writing {output[0]} would overwrite the input {path}. Choose another name.")
    for path, beginning in existing.values():
        if not _is_own(path, beginning):
            raise InputError(f"{path} exists, and this command did not write it. Choose another name, or delete it.")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only. Choose another name.")


def _is_own(path: Path, pattern: bytes | None) -> bool:
    with path.open("rb") as file:
        beginning = file.read(_BEGINNING_BYTES)
    return not beginning.strip() or bool(re.match(pattern, beginning) if pattern else Drawing.is_one(path.resolve()))


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name and link of one file."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def printable(text: str) -> str:
    """A name may hold line breaks, terminal escapes or bytes that are not text."""
    return text if text.isprintable() else ascii(text)
