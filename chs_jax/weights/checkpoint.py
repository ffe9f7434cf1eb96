"""Reads the Orbax checkpoints in a training run's workdir.

`checkpoints/<step>/` holds three items: `weights` (for inference), `training` (the rest of the state) and `record`.
"""

import contextlib
import dataclasses
import json
import logging
import tempfile
import zlib
from typing import Any

import jax
import numpy as np
from etils import epath

from chs_jax.model.variables import Variables
from chs_jax.weights.folder import write_atomically
from chs_jax.weights.workdir import CHECKPOINTS
from tfds_builders.common.buckets import StorageError, is_remote, names_in, reason, storage_path
from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)

COMMIT_FILE, METADATA_FILE = "commit_success.txt", "_CHECKPOINT_METADATA"
FORMAT_VERSION = 1


class DamagedCheckpointError(InputError):
    """Its files could be read, and are not what was saved."""


@dataclasses.dataclass(frozen=True)
class CheckpointInfo:
    """What a checkpoint says about itself."""

    step: int
    epoch: float
    # The MAE by which checkpoints are chosen, if it was measured at this step.
    score: float | None
    model: dict[str, Any]
    checksums: dict[str, int]
    format_version: int = FORMAT_VERSION


def checksum(tree: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


def saved_steps(workdir: epath.Path) -> list[int]:
    """Of the saves that finished. On a disk only those get a bare number, but on a bucket Orbax writes in place."""
    folder = workdir / CHECKPOINTS
    steps = sorted(int(name) for name in names_in(folder) if name.isdecimal())
    return [step for step in steps if not is_remote(folder) or _is_committed(folder / str(step))]


def _is_committed(checkpoint: epath.Path) -> bool:
    """One that was copied from a disk may have no commit file, but has the time of its commit."""
    if COMMIT_FILE in names_in(checkpoint):
        return True
    try:
        return bool(json.loads((checkpoint / METADATA_FILE).read_bytes()).get("commit_timestamp_nsecs"))
    except FileNotFoundError:
        return False


def info_path(workdir: epath.Path, step: int) -> epath.Path:
    return workdir / CHECKPOINTS / str(step) / "record" / "metadata"


def write_info(workdir: epath.Path, info: CheckpointInfo) -> None:
    write_atomically(info_path(workdir, info.step), json.dumps(dataclasses.asdict(info)).encode())


def read_infos(workdir: epath.Path) -> list[CheckpointInfo]:
    """Oldest first. A checkpoint whose record is missing or garbled is left out. A failed read is an error."""
    infos = []
    for step in saved_steps(workdir):
        try:
            content = info_path(workdir, step).read_bytes()
        except FileNotFoundError:
            continue
        try:
            fields = json.loads(content)
            if (version := fields["format_version"]) == FORMAT_VERSION:
                infos.append(CheckpointInfo(**fields))
        except KeyError, TypeError, ValueError:
            continue
        if version != FORMAT_VERSION:
            raise InputError(f"{workdir} has checkpoint format version {version}. Upgrade chs-jax.")
    return infos


def selected(infos: list[CheckpointInfo]) -> CheckpointInfo:
    """The best checkpoint, or the latest while none has been scored."""
    scored = [(info.score, index) for index, info in enumerate(infos) if info.score is not None]
    return infos[min(scored)[1] if scored else -1]


def alone() -> Any:
    """Orbax options under which this process reads or writes without waiting for the others."""
    import orbax.checkpoint as ocp

    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(host, {host}, barrier_sync_key_prefix=f"host{host}")


def read_item(workdir: epath.Path, info: CheckpointInfo, item: str) -> Any:
    """Restores nested dictionaries of NumPy arrays, which suit any number of devices.

    Orbax reports a failed read as it does damage. So after an error the files are copied out, and damage is proven only
    if every one of them could be read and the copy fails too.
    """
    path = storage_path(workdir) / CHECKPOINTS / str(info.step) / item
    with contextlib.suppress(Exception):
        return _restore(path, info.checksums[item])
    with tempfile.TemporaryDirectory() as copy:
        try:
            _copy_folder(path, epath.Path(copy))
        except FileNotFoundError:  # A trainer is deleting it, which the copy will show.
            pass
        except Exception as error:
            raise StorageError.at(path, error) from error
        try:
            return _restore(epath.Path(copy), info.checksums[item])
        except Exception as error:
            if _is_this_machine_s_fault(error):
                raise StorageError.at(path, error) from error
            raise DamagedCheckpointError(f"{path} is damaged: {reason(error)}.") from error


def _restore(path: epath.Path, expected_checksum: int) -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and model folders do without it.

    tree = ocp.StandardCheckpointHandler(multiprocessing_options=alone()).restore(path)
    if checksum(tree) != expected_checksum:
        raise ValueError("its checksum has changed")
    return tree


def _copy_folder(source: epath.Path, target: epath.Path) -> None:
    for name in names_in(source):
        if (source / name).stat().is_directory:
            (target / name).mkdir()
            _copy_folder(source / name, target / name)
        else:
            (target / name).write_bytes((source / name).read_bytes())


def _is_this_machine_s_fault(error: Exception) -> bool:
    """Such as running out of memory or of file handles. TensorStore says so only in its message."""
    if isinstance(error, OSError | MemoryError):
        return not isinstance(error, FileNotFoundError)
    return any(status in f"{error} {error.__cause__}" for status in ("RESOURCE_EXHAUSTED", "UNAVAILABLE"))


def read_selected(workdir: epath.Path) -> tuple[CheckpointInfo, Variables]:
    """The selected checkpoint among those that are whole, and its weights."""
    infos = read_infos(workdir)
    while infos:
        info = selected(infos)
        try:
            return info, read_item(workdir, info, "weights")
        except DamagedCheckpointError as error:
            log.warning("%s Taking the next best checkpoint.", error)
            infos.remove(info)
    raise InputError(f"{workdir} holds no complete checkpoint. Let training run until it has saved one.")
