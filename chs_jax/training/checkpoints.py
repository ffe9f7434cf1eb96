"""Saves and restores the training state. The two latest checkpoints and the best one are kept."""

import dataclasses
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import serialization, traverse_util

from chs_jax.training.guards import TrainingError
from chs_jax.training.step import TrainState
from chs_jax.weights import workdir as stored

log = logging.getLogger(__name__)


class Checkpoints:
    """Writes in the background, one checkpoint at a time. For the leading host alone."""

    def __init__(self, workdir: epath.Path, model_description: dict[str, Any], images: int) -> None:
        self._workdir = workdir
        self._description = model_description
        self._images = images
        options = ocp.CheckpointManagerOptions(
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=stored.alone(),
        )
        (workdir / stored.CHECKPOINTS).mkdir(exist_ok=True)
        self._manager = ocp.CheckpointManager(workdir / stored.CHECKPOINTS, options=options)
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def failed(self) -> bool:
        """Whether the last save has failed, in which case `wait` raises its error."""
        return bool(self._writing and self._writing.done() and self._writing.exception())

    def save(self, state: TrainState, score: float | None) -> None:
        """Waits for the save before this one, and does nothing if that failed."""
        if not (self._writing and self._writing.exception()):
            self._writing = self._writer.submit(self._write, state, score)

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._writer.shutdown()
        self._manager.close()

    def _write(self, state: TrainState, score: float | None) -> None:
        state = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise TrainingError.diverged(f"The weights are not finite at step {state.step}")
        items = _split(state)
        checksums = {item: stored.checksum(tree) for item, tree in items.items()}
        record = stored.Record(
            int(state.step), int(state.crops_seen) / self._images, score, self._description, checksums
        )
        saves = {item: ocp.args.StandardSave(tree) for item, tree in items.items()}
        try:
            args = ocp.args.Composite(**saves, record=ocp.args.JsonSave(dataclasses.asdict(record)))
            self._manager.save(record.step, args=args, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise TrainingError(
                f"Could not save a checkpoint in {self._workdir}: {str(error)[:200]}. The earlier ones are intact. "
                "Free some space or mend the cause, and run the same command to resume."
            ) from error
        records = stored.read_records(self._workdir)
        keep = {kept.step for kept in (*records[-2:], stored.selected(records))}
        for step in set(self._manager.all_steps()) - keep:
            self._manager.delete(step)


def restore_latest(workdir: epath.Path, template: TrainState) -> TrainState | None:
    """The newest state that is whole. Newer, damaged checkpoints are moved to `damaged/`."""
    steps = stored.saved_steps(workdir)
    for record in reversed(stored.read_records(workdir)):
        try:
            state = _join(template, {item: stored.read_item(workdir, record, item) for item in record.checksums})
        except stored.DamagedCheckpointError as error:
            log.warning("%s Trying the checkpoint before it.", error)
            continue
        for step in (step for step in steps if step > record.step):
            (workdir / "damaged").mkdir(exist_ok=True)
            (workdir / stored.CHECKPOINTS / str(step)).rename(workdir / "damaged" / f"{step}-{time.time_ns()}")
            log.warning("Moved the damaged checkpoint %d to %s.", step, workdir / "damaged")
        return state
    if steps:
        raise TrainingError(f"No checkpoint in {workdir} can be read. Restore them, or choose another --workdir.")
    return None


def _split(state: TrainState) -> dict[str, Any]:
    """Sets the weights that count apart, so that loading a model reads nothing else."""
    rest = serialization.to_state_dict(state)
    weights = rest.pop(_counting_field(state))
    stored_leaves = {path: leaf for path, leaf in traverse_util.flatten_dict(rest).items() if leaf is not None}
    return {"weights": weights, "training": traverse_util.unflatten_dict(stored_leaves)}


def _join(template: TrainState, items: dict[str, Any]) -> TrainState:
    # The template supplies the parts of the state that are empty, which are not stored.
    flat = traverse_util.flatten_dict(serialization.to_state_dict(template), keep_empty_nodes=True)
    flat |= traverse_util.flatten_dict({**items["training"], _counting_field(template): items["weights"]})
    return serialization.from_state_dict(template, traverse_util.unflatten_dict(flat))


def _counting_field(state: TrainState) -> str:
    return "variables" if state.averaged is None else "averaged"
