"""The training loop: from a config to checkpoints, a model folder and results.json."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from chs_jax.config.checks import check
from chs_jax.data.decoded import DecodedImage
from chs_jax.data.pipeline import training_batches
from chs_jax.evaluation.scores import ImageScore, summarise
from chs_jax.learning.step import Metrics, TrainState
from chs_jax.model.network import HEADS
from chs_jax.model.variables import variable_shapes
from chs_jax.predict.counter import NotFiniteError
from chs_jax.training import hosts, parallel
from chs_jax.training.checkpoints import Checkpoints, restore_latest
from chs_jax.training.claim import Claim, claim
from chs_jax.training.guards import StepWatch, TrainingError
from chs_jax.training.initial import starting_variables
from chs_jax.training.monitor import Monitor
from chs_jax.training.plan import RunPlan, plan_run
from chs_jax.training.results import finish
from chs_jax.training.resuming import record_run
from chs_jax.training.scoring import score
from chs_jax.training.start import read_start, record_start
from chs_jax.training.stopping import Interrupted, StopRequest, stop_request
from chs_jax.weights.checkpoint import read_infos
from chs_jax.weights.workdir import RESULTS_FILE
from tfds_builders.common.buckets import storage_errors, storage_path

log = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: epath.PathLike) -> dict[str, Any]:
    """Trains or resumes, scores the test split, and returns what results.json holds. Every host calls this.

    >>> results = chs_jax.train(chs_jax.load_config("demo"), "runs/demo")
    >>> results["images"], results["mae"] < 10
    (30, True)
    """
    check(config)
    workdir = storage_path(workdir)
    run = plan_run(config)
    with storage_errors(workdir), claim(workdir) as held:
        hosts.on_leader(lambda: record_run(workdir, run.config, run.resolved()))
        state = _starting_state(run, workdir)
        if hosts.is_leader() and state.crops_seen < run.step.length.total_crops:
            (workdir / RESULTS_FILE).unlink(missing_ok=True)
        with stop_request() as stop:
            if state.step == 0:
                record_start(run, workdir, held, stop)
            start = read_start(run, workdir)
            run = dataclasses.replace(run, inherited_images=start.trained_on)
            validations = {}
            if not hosts.on_leader((workdir / RESULTS_FILE).exists):
                with contextlib.closing(Trainer(run, workdir, held, stop, state)) as trainer:
                    del state
                    trainer.run_to_end(start.rehearsal_scenes)
                validations = trainer.best_validation
            return finish(run, start, workdir, held, stop, validations)


def _starting_state(run: RunPlan, workdir: epath.Path) -> TrainState:
    shapes = jax.eval_shape(run.step.initial_state, variable_shapes(run.step.network))
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    if hosts.is_leader():
        if restored := restore_latest(workdir, state):
            log.info("Resuming %s at step %d", workdir, restored.step)
        state = restored or jax.jit(run.step.initial_state)(starting_variables(run.config, run.step.network))
    return hosts.from_leader(jax.device_get(state))


class Trainer:
    """Steps, validates and saves. All hosts take every decision alike, so that they stay in step."""

    def __init__(self, run: RunPlan, workdir: epath.Path, held: Claim, stop: StopRequest, state: TrainState) -> None:
        self._run, self._length, self._stop = run, run.step.length, stop
        self._step, self._crops_seen = int(state.step), int(state.crops_seen)
        self._mesh = parallel.mesh_of()
        self._state = parallel.replicate(state, self._mesh)
        self._watch = StepWatch(HEADS[run.step.network.heads])
        self._unread: list[tuple[int, int, parallel.Packed[Metrics]]] = []
        infos = hosts.on_leader(lambda: read_infos(workdir))
        self._resumed_from = infos[-1] if infos else None
        self._best = min((info.score for info in infos if info.score is not None), default=math.inf)
        # By its step, if it was in this process. The end of the run then need not score those images again.
        self.best_validation: dict[int, list[ImageScore]] = {}
        self._checkpoints = None
        if hosts.is_leader():
            self._checkpoints = Checkpoints(workdir, held, run.model({}).describe(), self._length.crops_per_epoch)
        self._monitor = Monitor(workdir, self._length, self._step, self._crops_seen, run.config.log_every_steps)
        self._monitor.started(state.variables["params"], run.resolved())
        self._saved_at = time.monotonic()

    def run_to_end(self, rehearsal_scenes: Sequence[DecodedImage]) -> None:
        self._catch_up_on_validation()
        batches = training_batches(
            self._run.mixture,
            self._run.augmentation,
            stride=self._run.step.network.stride,
            seed=self._run.config.seed,
            batch_size=self._run.batch_size,
            start=self._crops_seen,
            host=jax.process_index(),
            hosts=jax.process_count(),
            rehearsal_scenes=rehearsal_scenes,
            unlabelled=self._run.unlabelled_items,
            with_points=bool(self._run.step.loss.terms),
            features=self._run.feature_maker(),
        )
        constants = parallel.on_every_device(self._run.constants(), self._mesh)
        # Metrics and flags are read one step late, so the devices always have work queued.
        flags = parallel.any_host([False, False], self._mesh)
        with contextlib.closing(batches):
            while self._crops_seen < self._length.total_crops:
                with self._monitor.waiting_for_input():
                    batch = parallel.split(next(batches), self._mesh)
                step = parallel.parallel_step(self._run.step.at(self._crops_seen), self._mesh)
                self._state, metrics = step(self._state, batch, constants)
                self._step += 1
                self._crops_seen += self._run.batch_size
                self._read_metrics()
                self._unread.append((self._step, self._crops_seen, metrics))
                stop, save = flags()
                overdue = time.monotonic() - self._saved_at > 60 * self._run.config.checkpoint_minutes
                flags = parallel.any_host([self._stop.here(), overdue and not save], self._mesh)
                self._after_step(save=save, stop=stop)
        self._wait_for_save()
        if any(hosts.gather(self._stop.here())):
            raise Interrupted.at(self._step)

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()
        self._monitor.close()

    def _read_metrics(self) -> None:
        while self._unread:
            step, crops_seen, on_device = self._unread.pop()
            metrics = {name: float(value) for name, value in on_device.on_host().items()}
            self._watch.check(step, metrics)
            self._monitor.step_done(step, crops_seen, metrics)

    def _after_step(self, *, save: bool, stop: bool) -> None:
        if self._checkpoints:
            self._checkpoints.check()
        validate = self._validation_is_due()
        save |= self._crops_seen >= self._length.total_crops
        if not (validate or save or stop):
            return
        self._read_metrics()
        state = self._state.copy_on_device()
        mae = self._validate(state) if validate and not stop else None
        stop |= validate and mae is None
        is_best = mae is not None and mae < self._best
        if is_best or save or stop:
            if self._checkpoints:
                self._checkpoints.save(state, mae)
            self._saved_at = time.monotonic()
        self._best = min(self._best, math.inf if mae is None else mae)
        if stop:
            self._wait_for_save()
            raise Interrupted.at(self._step)

    def _catch_up_on_validation(self) -> None:
        """A stop saves without its validation. Making up for it ends the run as an unbroken one would."""
        if self._resumed_from and self._resumed_from.score is None and self._validation_is_due():
            mae = self._validate(self._state.copy_on_device())
            if mae is None:
                raise Interrupted.at(self._step)
            if self._checkpoints:
                self._checkpoints.add_score(self._resumed_from, mae)
            self._best = min(self._best, mae)
            self._wait_for_save()

    def _validation_is_due(self) -> bool:
        if not self._run.selection_items:
            return False
        config, ended = self._run.config, self._length.epochs_ended
        epochs_ended = range(ended(self._crops_seen - self._run.batch_size) + 1, ended(self._crops_seen) + 1)
        return self._crops_seen >= self._length.total_crops or any(
            epoch % config.eval_every_epochs == 0 and epoch >= config.eval_from_epoch for epoch in epochs_ended
        )

    def _validate(self, state: TrainState) -> float | None:
        """The MAE, or None if a stop cut the validation short."""
        split, model = self._run.config.select_on, self._run.model(state.inference_variables)
        show = functools.partial(self._monitor.picture, self._step)
        try:
            by_image = score(model, self._run.selection_items, split, self._run.config.precision, self._stop, show)
        except NotFiniteError as error:
            raise TrainingError.diverged(f"A {split} count is not finite at step {self._step}") from error
        if by_image is None:
            return None
        scores = summarise(by_image)
        if scores["mae"] < self._best:
            self.best_validation = {self._step: by_image}
        self._monitor.validated(self._step, self._crops_seen, split, scores)
        return scores["mae"]

    def _wait_for_save(self) -> None:
        hosts.on_leader(self._checkpoints.wait if self._checkpoints else lambda: None)
