"""Shows a run's progress: a bar on the terminal, and scalars and pictures in TensorBoard."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from clu import parameter_overview
from etils import epath
from jaxtyping import UInt8
from tensorboardX import summary
from tqdm import tqdm

from chs_jax.data.decoded import DecodedImage
from chs_jax.learning.schedule import RunLength
from chs_jax.predict.heatmap import colour_over
from chs_jax.predict.prediction import Prediction
from chs_jax.training import hosts
from chs_jax.training.events import EventLog
from chs_jax.weights.workdir import TENSORBOARD
from tfds_builders.common.density import rebin

log = logging.getLogger(__name__)
_PICTURE_SIDE = 384
_SECONDS_BETWEEN_LINES = 60


class Monitor:
    """Silent on every host but the leader."""

    def __init__(self, workdir: epath.Path, length: RunLength, step: int, crops_seen: int, log_every: int) -> None:
        self._length, self._log_every, self._first_step = length, log_every, step + 1
        self._events = EventLog(workdir / TENSORBOARD, self._first_step) if hosts.is_leader() else None
        self._bar = tqdm(
            desc="Training",
            total=length.total_crops,
            initial=min(crops_seen, length.total_crops),
            unit="crop",
            smoothing=0.02,
            disable=None if hosts.is_leader() else True,
        )
        self._window: dict[str, list[float]] = collections.defaultdict(list)
        self._window_start = (time.monotonic(), crops_seen)
        self._run_start: tuple[float, int] | None = None
        self._last_line = -np.inf
        self._input_seconds = 0.0

    def started(self, params: Mapping[str, Any], resolved: Mapping[str, Any]) -> None:
        setup = "batch {batch_size}, {precision}, {devices} x {device_kind}".format_map(resolved)
        parameters = parameter_overview.count_parameters(params)
        log.info(
            "Training %s parameters on %d crops an epoch: %s", f"{parameters:,}", self._length.crops_per_epoch, setup
        )
        if self._events:
            table = parameter_overview.get_parameter_overview(params, include_stats=False)
            self._events.add(self._first_step, lambda: summary.text("parameters", f"```\n{table}\n```"))

    @contextlib.contextmanager
    def waiting_for_input(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._input_seconds += time.monotonic() - start

    def step_done(self, step: int, crops_seen: int, metrics: Mapping[str, float]) -> None:
        total, now = self._length.total_crops, time.monotonic()
        self._run_start = self._run_start or (now, crops_seen)  # The first step's compilation would skew the pace.
        for name, value in metrics.items():
            self._window[name].append(value)
        if step % self._log_every == 0 or crops_seen >= total:
            means = {name: float(np.mean(values)) for name, values in self._window.items()}
            seconds, crops = now - self._window_start[0], crops_seen - self._window_start[1]
            pace = {"crops_per_second": crops / seconds, "input_wait_share": self._input_seconds / seconds}
            self._scalars(step, "train", means | pace)
            self._window.clear()
            self._input_seconds = 0.0
            self._window_start = (now, crops_seen)
        epoch = crops_seen / self._length.crops_per_epoch
        status = f"epoch {epoch:.1f} of {self._length.epochs}, loss {metrics['loss']:.4g}"
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(min(crops_seen, total) - self._bar.n)
        elif (
            crops_seen > self._run_start[1] and now - self._last_line > _SECONDS_BETWEEN_LINES
        ):  # A log file gets lines in place of a bar.
            seconds_left = max(0, total - crops_seen) * (now - self._run_start[0]) / (crops_seen - self._run_start[1])
            log.info("Step %d, %s, %s left", step, status, tqdm.format_interval(seconds_left))
            self._last_line = now

    def validated(self, step: int, crops_seen: int, split: str, scores: Mapping[str, Any]) -> None:
        parts = scores["heads"] | (scores["datasets"] if len(scores["datasets"]) > 1 else {})
        self._scalars(step, split, {"mae": scores["mae"], "rmse": scores["rmse"]})
        self._scalars(step, split, {f"mae/{part}": own["mae"] for part, own in parts.items()})
        details = ", ".join(f"{part} {own['mae']:.1f}" for part, own in parts.items())
        log.info("Epoch %d: %s MAE %.1f (%s)", self._length.epochs_ended(crops_seen), split, scores["mae"], details)

    def _scalars(self, step: int, group: str, values: Mapping[str, float]) -> None:
        if self._events:
            scalars = [{"tag": f"{group}/{name}", "simple_value": value} for name, value in values.items()]
            self._events.add(step, lambda: summary.Summary(value=scalars))

    def picture(self, step: int, image: DecodedImage, prediction: Prediction) -> None:
        if self._events:
            title = "_".join(["density/labels", *prediction.head_cells])
            self._events.add(step, lambda: summary.image(title, _panels(image, prediction), dataformats="HWC"))

    def close(self) -> None:
        self._bar.close()
        if self._events:
            self._events.close()


def _panels(image: DecodedImage, prediction: Prediction) -> UInt8[np.ndarray, "height width 3"]:
    """The labelled density beside each head's, all on one colour scale."""
    photo = image.picture()
    photo.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    maps = [rebin(image.density, prediction.cells.shape), *prediction.head_cells.values()]
    return np.hstack([np.asarray(colour_over(photo, cells, peak=maps[0].max())) for cells in maps])
