"""The training loop: from a config to checkpoints, a model folder and results.json."""

import contextlib
import functools
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from chs_jax.data.pipeline import Batch, training_batches
from chs_jax.model.network import HEADS, variable_shapes
from chs_jax.training import hosts
from chs_jax.training.checkpoints import Checkpoints, restore_latest
from chs_jax.training.guards import StepWatch, TrainingError
from chs_jax.training.monitor import Monitor
from chs_jax.training.scoring import finish, score
from chs_jax.training.setup import Run, plan_run, starting_variables
from chs_jax.training.step import TrainState, parallel_step, replicate
from chs_jax.training.workdir import claim, record_run
from chs_jax.weights.workdir import read_records
from tfds_builders.storage import is_remote

log = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """A signal asked the run to stop, and it has saved itself."""


def train(config: ConfigDict, workdir: epath.PathLike) -> dict[str, Any]:
    """Trains or resumes, scores the test split, and returns what results.json holds. Every host calls this."""
    workdir = epath.Path(workdir) if is_remote(workdir) else epath.Path(workdir).expanduser().resolve()
    run = plan_run(config)
    with claim(workdir):
        hosts.on_leader(lambda: record_run(workdir, config, run.resolved()))
        state = _starting_state(run, workdir)
        if state.crops_seen < run.method.schedule.total_crops:
            hosts.on_leader(lambda: (workdir / "results.json").unlink(missing_ok=True))
            with contextlib.closing(Trainer(run, workdir, state)) as trainer, _stop_requests() as stop_requested:
                del state
                trainer.run_to_end(stop_requested)
        return finish(run, workdir)


def _starting_state(run: Run, workdir: epath.Path) -> TrainState:
    shapes = jax.eval_shape(run.method.initial_state, variable_shapes(run.method.network))
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def restore_or_start() -> TrainState:
        if not hosts.is_leader():
            return zeros
        if state := restore_latest(workdir, zeros):
            log.info("Resuming %s at step %d", workdir, state.step)
            return state
        return jax.jit(run.method.initial_state)(starting_variables(run.config, run.method.network))

    return hosts.from_leader(jax.device_get(hosts.on_each(restore_or_start)))


@contextlib.contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Turns SIGTERM and Ctrl-C into a wish that the loop grants between steps. A second Ctrl-C stops at once."""
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Trainer:
    """Steps, validates and saves. All hosts take every decision alike, so that they stay in step."""

    def __init__(self, run: Run, workdir: epath.Path, state: TrainState) -> None:
        self._run, self._schedule = run, run.method.schedule
        self._step, self._crops_seen = int(state.step), int(state.crops_seen)
        self._state = replicate(state)
        self._watch = StepWatch(HEADS[run.method.network.heads])
        self._unread: list[tuple[int, int, Any]] = []
        scores = [record.score for record in hosts.on_leader(lambda: read_records(workdir))]
        self._best = min((mae for mae in scores if mae is not None), default=math.inf)
        self._monitor = Monitor(workdir, self._schedule, self._step, self._crops_seen, run.config.log_every_steps)
        self._monitor.started(state.variables["params"], run.resolved())
        self._checkpoints = None
        if hosts.is_leader():
            self._checkpoints = Checkpoints(workdir, run.model({}).describe(), self._schedule.images)
        self._saved_at = time.monotonic()

    def run_to_end(self, stop_requested: Callable[[], bool]) -> None:
        ballot = hosts.vote((False, False))
        with contextlib.closing(self._batches()) as batches:
            while self._crops_seen < self._schedule.total_crops:
                with self._monitor.waiting_for_input():
                    batch = next(batches)
                self._state, metrics = parallel_step(self._run.method.at(self._crops_seen))(self._state, batch)
                self._step += 1
                self._crops_seen += self._run.batch_size
                # Only the step before is read, so the devices always have work queued.
                self._read_metrics()
                self._unread.append((self._step, self._crops_seen, metrics))
                stop, save = ballot()
                overdue = time.monotonic() - self._saved_at > 60 * self._run.config.checkpoint_minutes
                cannot_save = self._checkpoints is not None and self._checkpoints.failed
                ballot = hosts.vote((stop_requested() or cannot_save, overdue and not save))
                self._after_step(save=save or stop)
                if stop:
                    self._finish_saving()
                    raise Interrupted(f"Stopped and saved at step {self._step}. Run the same command to resume.")
        self._finish_saving()

    def close(self) -> None:
        self._monitor.close()
        if self._checkpoints:
            self._checkpoints.close()

    def _batches(self) -> Generator[Batch, None, None]:
        batches = training_batches(
            self._run.train_items,
            self._run.augmentation,
            seed=self._run.config.seed,
            batch_size=self._run.batch_size,
            start=self._crops_seen,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )
        with contextlib.closing(batches):
            for batch in batches:
                yield Batch(*(part.reshape(jax.local_device_count(), -1, *part.shape[1:]) for part in batch))

    def _read_metrics(self) -> None:
        while self._unread:
            step, crops_seen, on_device = self._unread.pop()
            metrics = jax.tree.map(float, hosts.first_replica_on_host(on_device))
            self._watch.check(step, metrics)
            self._monitor.step_done(step, crops_seen, metrics)

    def _after_step(self, *, save: bool) -> None:
        is_last = self._crops_seen >= self._schedule.total_crops
        validate = is_last or self._validation_is_due()
        if not validate and not save:
            return
        self._read_metrics()
        state = hosts.first_replica_copy(self._state)
        mae = self._validate(state) if validate else None
        is_best = mae is not None and mae < self._best
        if is_best or is_last or save:
            if self._checkpoints:
                self._checkpoints.save(state, mae)
            self._saved_at = time.monotonic()
        self._best = min(self._best, math.inf if mae is None else mae)

    def _validation_is_due(self) -> bool:
        config, images = self._run.config, self._schedule.images
        epochs_ended = range((self._crops_seen - self._run.batch_size) // images + 1, self._crops_seen // images + 1)
        return any(epoch % config.eval_every_epochs == 0 and epoch >= config.eval_from_epoch for epoch in epochs_ended)

    def _validate(self, state: TrainState) -> float:
        split, model = self._run.config.select_on, self._run.model(state.counting_variables)
        show = functools.partial(self._monitor.picture, self._step)
        scores = score(model, self._run.selection_items, split, self._run.config.precision, show_first=show)
        if not math.isfinite(scores["mae"]):
            raise TrainingError.diverged(f"The {split} MAE is {scores['mae']} at step {self._step}")
        self._monitor.validated(self._step, self._crops_seen, split, scores)
        return scores["mae"]

    def _finish_saving(self) -> None:
        hosts.on_leader(self._checkpoints.wait if self._checkpoints else lambda: None)
