"""Keeps a prepared data set's folder whole, whoever else is preparing it or was killed doing so."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator

import filelock
from etils import epath

from tfds_builders.records import Entry

_INDEX = "index.json"


@dataclasses.dataclass(frozen=True)
class Index:
    """What a prepared data set was made from, and what each split holds, in the records' order."""

    fingerprint: str
    files: list[str]
    splits: dict[str, list[Entry]]

    def write(self, folder: epath.Path) -> None:
        (folder / _INDEX).write_text(json.dumps(dataclasses.asdict(self)))


def read_index(folder: epath.Path) -> Index | None:
    """Returns None unless the folder holds a complete data set."""
    if not (folder / _INDEX).exists():
        return None
    stored = json.loads((folder / _INDEX).read_text())
    if not {*stored["files"], "dataset_info.json", "features.json"} <= {path.name for path in folder.iterdir()}:
        return None
    splits = {split: [Entry(**entry) for entry in entries] for split, entries in stored["splits"].items()}
    return Index(stored["fingerprint"], stored["files"], splits)


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def sole_writer(folder: epath.Path) -> Iterator[None]:
    """Waits for any other process that is preparing `folder`, then clears what killed ones left."""
    if is_remote(folder):  # Buckets have no locks, so a leftover may be another's work in progress.
        yield
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.parent / ".lock"):
        for leftover in folder.parent.glob("incomplete.*"):
            leftover.rmtree()
        yield


def discard(folder: epath.Path) -> None:
    """Removes the index first, so that a half-deleted folder is never taken for a whole one."""
    for name in (_INDEX, "dataset_info.json"):
        (folder / name).unlink(missing_ok=True)
    folder.rmtree(missing_ok=True)
