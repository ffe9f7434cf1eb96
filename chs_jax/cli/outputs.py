"""Keeps a command's outputs off the user's own files, and file names from garbling the terminal."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tfds_builders.errors import InputError
from tfds_builders.images import Drawing

# How the files that chs writes begin. A spreadsheet that saves a table again drops the quotes, so edited ones are safe.
_OWN_BEGINNINGS = [
    rb'"path",("frame","time",)?"count"(,"(count_\w+|region:([^"]|"")*|points)")+\r\n',
    rb'("model",)?"dataset","image","labelled","predicted","error"(,"(predicted_\w+|game\d)")+\r\n',
    rb'"dataset","split","image","kind","score","labelled","predicted","left","top","right","bottom"\r\n',
    rb"(?s)<!doctype html>.{0,400}<title>(Evaluation|Label audit) of ",
    rb"(\d+ \d+\.\d{4}\n)+[\d. ]*\Z",
    rb"\s*\Z",
]
_BEGINNING_BYTES = 2**16


def guard_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Every command calls this before it starts work. An output may replace only a file that chs wrote."""
    existing = {}
    for path in filter(None, outputs):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file.")
        if path.is_file():
            existing[_identity(path)] = path
    for path in filter(None, inputs if existing else ()):
        if path.exists() and (output := existing.get(_identity(path))):
            raise InputError(f"Writing {output} would overwrite the input {path}. Choose another name.")
    for path in existing.values():
        if not _is_own(path):
            raise InputError(f"{path} exists, and chs did not write it. Choose another name, or delete it first.")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only. Choose another name.")


def _is_own(path: Path) -> bool:
    with path.open("rb") as file:
        beginning = file.read(_BEGINNING_BYTES)
    return Drawing.is_one(path.resolve()) or any(re.match(pattern, beginning) for pattern in _OWN_BEGINNINGS)


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name and link of one file."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def printable(text: str) -> str:
    """A name may hold line breaks, terminal escapes or bytes that are not text."""
    return text if text.isprintable() else ascii(text)
