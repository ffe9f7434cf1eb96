"""Keeps a prepared data set's folder whole, whoever else is preparing it or was killed doing so."""

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
from etils import epath

from tfds_builders.common.buckets import is_remote, names_in
from tfds_builders.preparing.records import IndexEntry

_INDEX = "index.json"
_DESCRIPTIONS = ("dataset_info.json", "features.json")
# Version 1 does not state its number. It has no notes or sizes, and its entries end with `points_digest`.
_INDEX_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Index:
    """What a prepared data set was made from, and what each split holds, in the records' order."""

    fingerprint: str
    files: list[str]
    splits: dict[str, list[IndexEntry]]
    # What was decided about the raw data, for the user to check.
    notes: Sequence[str] = ()
    # Of `files`, in bytes.
    sizes: Sequence[int] = ()
    format_version: int = _INDEX_VERSION

    def write(self, folder: epath.Path) -> None:
        (folder / _INDEX).write_text(json.dumps(dataclasses.asdict(self)))


def read_index(folder: epath.Path) -> Index | None:
    """Returns None unless the folder holds a complete data set whose descriptions can be read."""
    names = names_in(folder)
    if not {_INDEX, *_DESCRIPTIONS} <= names:
        return None
    try:
        stored, *_ = (json.loads((folder / name).read_bytes()) for name in (_INDEX, *_DESCRIPTIONS))
        splits = {split: [IndexEntry(**entry) for entry in entries] for split, entries in stored["splits"].items()}
        index = Index(**stored | {"splits": splits})
    except AttributeError, LookupError, TypeError, ValueError:
        return None
    return index if set(index.files) <= names else None


def records_are_intact(folder: epath.Path, index: Index) -> bool:
    """Compares sizes. On a disk it also reads each file that is newer than the index, which checks its checksums."""
    if index.sizes and [(folder / name).stat().length for name in index.files] != list(index.sizes):
        return False
    if is_remote(folder):
        return True
    index_path, shards = Path(folder / _INDEX), (Path(folder / name) for name in index.files if "array_record" in name)
    changed = [shard for shard in shards if shard.stat().st_mtime_ns > index_path.stat().st_mtime_ns]
    if not all(map(_can_be_read, changed)):
        return False
    if changed:
        with contextlib.suppress(OSError):  # A read-only copy is checked every time.
            os.utime(index_path)
    return True


def _can_be_read(shard: Path) -> bool:
    from array_record.python.array_record_module import ArrayRecordReader

    try:
        with contextlib.closing(ArrayRecordReader(str(shard), "readahead_buffer_size:0")) as reader:
            return reader.ok() and all(reader.read([position]) for position in range(reader.num_records()))
    except RuntimeError:
        return False


def distrust(folder: epath.Path) -> None:
    """Makes the next prepare read all the records."""
    if not is_remote(folder):
        with contextlib.suppress(OSError):
            os.utime(folder / _INDEX, (0, 0))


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
    from tfds_builders.common.lease import Lease  # TensorStore is slow to import.

    lease = Lease(folder)
    while not lease.acquire():
        pass
    with lease:
        yield
        lease.confirm()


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
