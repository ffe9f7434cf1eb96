"""Keeps a prepared data set's folder whole, whoever else is preparing it or was killed doing so."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator

import filelock
from etils import epath

from tfds_builders.buckets import is_remote, names_in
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
    names = names_in(folder)
    if _INDEX not in names:
        return None
    stored = json.loads((folder / _INDEX).read_text())
    if not {*stored["files"], "dataset_info.json", "features.json"} <= names:
        return None
    splits = {split: [Entry(**entry) for entry in entries] for split, entries in stored["splits"].items()}
    return Index(stored["fingerprint"], stored["files"], splits)


@contextlib.contextmanager
def sole_writer(folder: epath.Path) -> Iterator[None]:
    """Waits for any other process that is preparing `folder`, then clears what killed ones left."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _leased(folder.parent) if is_remote(folder) else filelock.FileLock(folder.parent / ".lock"):
        for name in names_in(folder.parent):
            if name.startswith("incomplete."):
                (folder.parent / name).rmtree()
        yield


@contextlib.contextmanager
def _leased(folder: epath.Path) -> Iterator[None]:
    from tfds_builders.lease import Lease  # TensorStore is slow to import.

    lease = Lease(folder)
    while not lease.acquire():
        pass
    try:
        yield
        lease.confirm()
    finally:
        lease.release()


@contextlib.contextmanager
def local_draft(path: epath.Path) -> Iterator[epath.Path]:
    """Where to write a shard. ArrayRecord cannot write to a bucket, so one that belongs there is uploaded after."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        draft = epath.Path(folder) / path.name
        yield draft
        draft.copy(path, overwrite=True)


def discard(folder: epath.Path) -> None:
    """Removes the index first, so that a half-deleted folder is never taken for a whole one."""
    for name in (_INDEX, "dataset_info.json"):
        (folder / name).unlink(missing_ok=True)
    folder.rmtree(missing_ok=True)
