"""Saves and restores the training state. The two latest checkpoints and the best one are kept."""

import contextlib
import dataclasses
import logging
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import serialization, traverse_util

from chs_jax.learning.step import TrainState
from chs_jax.training.claim import Claim
from chs_jax.training.guards import TrainingError
from chs_jax.weights import checkpoint as stored
from chs_jax.weights.workdir import CHECKPOINTS, DAMAGED
from tfds_builders.common.buckets import names_in, reason

log = logging.getLogger(__name__)


class Checkpoints:
    """Writes in the background, one checkpoint at a time. For the leading host alone."""

    def __init__(
        self, workdir: epath.Path, claim: Claim, model_description: dict[str, Any], crops_per_epoch: int
    ) -> None:
        self._workdir, self._folder, self._claim = workdir, workdir / CHECKPOINTS, claim
        self._description = model_description
        self._crops_per_epoch = crops_per_epoch
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        claim.confirm()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._delete_unfinished()

    def check(self) -> None:
        """Raises the error of a save that has failed, without waiting for one under way."""
        self._claim.check()
        if self._writing and self._writing.done():
            self.wait()

    def save(self, state: TrainState, score: float | None) -> None:
        """Waits for the save before this one."""
        self.wait()
        self._writing = self._writer.submit(self._write, state, score)

    def add_score(self, info: stored.CheckpointInfo, score: float) -> None:
        """For a checkpoint that was saved in place of its validation."""
        self._claim.confirm()
        stored.write_info(self._workdir, dataclasses.replace(info, score=score))
        self._delete_surplus()

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, state: TrainState, score: float | None) -> None:
        state = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise TrainingError.diverged(f"The weights are not finite at step {state.step}")
        items = _split(state)
        checksums = {item: stored.checksum(tree) for item, tree in items.items()}
        info = stored.CheckpointInfo(
            int(state.step), int(state.crops_seen) / self._crops_per_epoch, score, self._description, checksums
        )
        saves = {item: ocp.args.StandardSave(tree) for item, tree in items.items()}
        args = ocp.args.Composite(**saves, record=ocp.args.JsonSave(dataclasses.asdict(info)))
        self._claim.confirm()
        try:
            with contextlib.closing(_checkpointer()) as checkpointer:
                checkpointer.save(self._folder / str(info.step), args=args)
        except Exception as error:  # TensorStore reports a full disk as a ValueError, and gcsfs has its own errors.
            raise TrainingError(
                f"Could not save a checkpoint in {self._workdir}: {reason(error)}. The earlier ones are intact. "
                "Free some space or mend the cause, and run the same command to resume."
            ) from error
        self._claim.confirm()
        self._delete_surplus()

    def _delete_surplus(self) -> None:
        infos = stored.read_infos(self._workdir)
        keep = {kept.step for kept in (*infos[-2:], stored.selected(infos))}
        for step in set(stored.saved_steps(self._workdir)) - keep:
            # These go first, so that on a bucket a half-deleted checkpoint counts as unfinished.
            for name in (stored.METADATA_FILE, stored.COMMIT_FILE):
                (self._folder / str(step) / name).unlink(missing_ok=True)
            (self._folder / str(step)).rmtree()

    def _delete_unfinished(self) -> None:
        finished = set(map(str, stored.saved_steps(self._workdir)))
        for name in names_in(self._folder) - finished:
            if re.fullmatch(r"\d+(\.orbax-checkpoint-tmp.*)?", name):
                (self._folder / name).rmtree(missing_ok=True)


def _checkpointer() -> ocp.Checkpointer:
    """Not Orbax's manager, which needs a further client for buckets and keeps its own list of the steps."""
    alone = stored.alone()
    items = {item: ocp.StandardCheckpointHandler(multiprocessing_options=alone) for item in ("weights", "training")}
    handler = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
        record=ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        **items,
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def restore_latest(workdir: epath.Path, template: TrainState) -> TrainState | None:
    """The newest state that is whole. Newer checkpoints, each proven to be damaged, are moved to `damaged/`."""
    steps = stored.saved_steps(workdir)
    for info in reversed(stored.read_infos(workdir)):
        try:
            state = _join(template, {item: stored.read_item(workdir, info, item) for item in info.checksums})
        except stored.DamagedCheckpointError as error:
            log.warning("%s Trying the checkpoint before it.", error)
            continue
        for step in (step for step in steps if step > info.step):
            _set_aside(workdir, step)
        return state
    if steps:
        raise TrainingError(f"No checkpoint in {workdir} can be read. Restore them, or choose another --workdir.")
    return None


def _set_aside(workdir: epath.Path, step: int) -> None:
    damaged = workdir / DAMAGED
    damaged.mkdir(parents=True, exist_ok=True)
    (damaged / ".keep").write_bytes(b"")  # On a bucket a folder exists only through its files, and `rename` needs it.
    (workdir / CHECKPOINTS / str(step)).rename(damaged / f"{step}-{time.time_ns()}")
    log.warning("Moved the damaged checkpoint %d to %s.", step, damaged)


def _split(state: TrainState) -> dict[str, Any]:
    """Stores the inference weights apart, so that loading a model reads nothing else."""
    rest = serialization.to_state_dict(state)
    weights = rest.pop(_inference_field(state))
    stored_leaves = {path: leaf for path, leaf in traverse_util.flatten_dict(rest).items() if leaf is not None}
    return {"weights": weights, "training": traverse_util.unflatten_dict(stored_leaves)}


def _join(template: TrainState, items: dict[str, Any]) -> TrainState:
    # The template supplies the parts of the state that are empty, which are not stored.
    flat = traverse_util.flatten_dict(serialization.to_state_dict(template), keep_empty_nodes=True)
    flat |= traverse_util.flatten_dict({**items["training"], _inference_field(template): items["weights"]})
    return serialization.from_state_dict(template, traverse_util.unflatten_dict(flat))


def _inference_field(state: TrainState) -> str:
    return "variables" if state.averaged is None else "averaged"
