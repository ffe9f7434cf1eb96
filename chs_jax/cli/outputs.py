"""Keeps a command's outputs off the user's own files, and file names from garbling the terminal."""

from collections.abc import Iterable
from pathlib import Path

from tfds_builders.errors import InputError


def protect_inputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    existing = {_identity(path): path for path in outputs if path and path.exists()}
    for path in inputs if existing else ():
        if path and path.exists() and _identity(path) in existing:
            raise InputError(
                f"Writing {existing[_identity(path)]} would overwrite the input {path}. Choose another name."
            )


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name and link of one file."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def printable(text: str) -> str:
    """A name may hold line breaks, terminal escapes or bytes that are not text."""
    return text if text.isprintable() else ascii(text)
