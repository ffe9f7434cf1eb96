"""Reads the Orbax checkpoints in a training run's workdir.

`checkpoints/<step>/` holds three items: `weights` (what counts), `training` (the rest of the state) and `record`.
"""

import dataclasses
import json
import logging
import zlib
from typing import Any

import jax
import numpy as np
from etils import epath

from chs_jax.model.network import Variables
from tfds_builders.errors import InputError

log = logging.getLogger(__name__)

CHECKPOINTS = "checkpoints"
FORMAT_VERSION = 1


class DamagedCheckpointError(InputError):
    pass


@dataclasses.dataclass(frozen=True)
class Record:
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
    folder = workdir / CHECKPOINTS
    return sorted(int(path.name) for path in folder.iterdir() if path.name.isdigit()) if folder.is_dir() else []


def read_records(workdir: epath.Path) -> list[Record]:
    """Oldest first. A checkpoint whose record cannot be read is left out."""
    records = []
    for step in saved_steps(workdir):
        try:
            fields = json.loads((workdir / CHECKPOINTS / str(step) / "record" / "metadata").read_bytes())
            if (version := fields["format_version"]) == FORMAT_VERSION:
                records.append(Record(**fields))
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            continue
        if version != FORMAT_VERSION:
            raise InputError(f"{workdir} has checkpoint format version {version}. Upgrade chs-jax.")
    return records


def selected(records: list[Record]) -> Record:
    """The best checkpoint, or the latest while none has been scored."""
    scored = [(record.score, index) for index, record in enumerate(records) if record.score is not None]
    return records[min(scored)[1] if scored else -1]


def alone() -> Any:
    """Orbax options under which this process reads or writes without waiting for the others."""
    import orbax.checkpoint as ocp

    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(host, {host}, barrier_sync_key_prefix=f"host{host}")


def read_item(workdir: epath.Path, record: Record, item: str) -> Any:
    """Restores nested dictionaries of NumPy arrays, which suit any number of devices."""
    import orbax.checkpoint as ocp  # Slow to import, and model folders do without it.

    path = workdir / CHECKPOINTS / str(record.step) / item
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone())
    try:
        tree = handler.restore(path.resolve())
    except Exception as error:  # Orbax and TensorStore report damage through many kinds of error.
        raise DamagedCheckpointError(f"{path} cannot be read: {str(error)[:200]}") from error
    if checksum(tree) != record.checksums[item]:
        raise DamagedCheckpointError(f"{path} is damaged: its checksum has changed.")
    return tree


def read_selected(workdir: epath.Path) -> tuple[Record, Variables]:
    """The selected checkpoint among those that are whole, and its weights."""
    records = read_records(workdir)
    while records:
        record = selected(records)
        try:
            return record, read_item(workdir, record, "weights")
        except DamagedCheckpointError as error:
            log.warning("%s Taking the next best checkpoint.", error)
            records.remove(record)
    raise InputError(f"{workdir} holds no complete checkpoint. Let training run until it has saved one.")
