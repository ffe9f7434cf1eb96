"""What a run keeps of its starting model, which may be gone when it resumes."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import safetensors
from etils import epath

from chs_jax.data import rehearsal
from chs_jax.data.decoded import DecodedImage
from chs_jax.evaluation.scores import ImageScore
from chs_jax.training import hosts
from chs_jax.training.claim import Claim, read_json
from chs_jax.training.plan import RunPlan
from chs_jax.training.scoring import score
from chs_jax.training.stopping import Interrupted, StopRequest
from chs_jax.weights.folder import write_atomically
from chs_jax.weights.locate import open_model
from chs_jax.weights.workdir import REHEARSAL_FILE, START_FILE
from tfds_builders.common.errors import InputError

# Of start.json and rehearsal.safetensors.
_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Start:
    """All empty in a run from scratch."""

    # Digests of the images that the starting model was trained on.
    trained_on: frozenset[str] = frozenset()
    scores: Sequence[ImageScore] = ()
    rehearsal_scenes: Sequence[DecodedImage] = ()


def record_start(run: RunPlan, workdir: epath.Path, claim: Claim, stop: StopRequest) -> None:
    """Every host calls this."""
    config, files = run.config, {}
    if config.init_from:
        model = dataclasses.replace(open_model(config.init_from), mask=run.mask, frozen=run.frozen)
        scores = score(model, run.scored_items, "the starting model", config.precision, stop)
        if scores is None:
            raise Interrupted("Stopped before training began.")
        start: dict[str, Any] = {"format_version": _FORMAT_VERSION, "trained_on": model.trained_on or []}
        files[START_FILE] = json.dumps(start | {"scores": [(own.counts, own.grid_errors) for own in scores]}).encode()
        if config.data.rehearsal_probability and hosts.is_leader():
            files[REHEARSAL_FILE] = rehearsal.make_scenes(
                model, run.train_items, crop=config.data.crop, seed=config.seed, precision=config.precision
            )

    def write() -> None:
        claim.confirm()
        for name in (START_FILE, REHEARSAL_FILE):
            if name in files:
                write_atomically(workdir / name, files[name])
            else:
                (workdir / name).unlink(missing_ok=True)

    hosts.on_leader(write)


def read_start(run: RunPlan, workdir: epath.Path) -> Start:
    """Every host calls this."""
    stored = read_json(workdir / START_FILE)
    scenes = _read_scenes(workdir / REHEARSAL_FILE, run) if run.config.data.rehearsal_probability else []
    if not stored:
        return Start(rehearsal_scenes=scenes)
    scores = [ImageScore(item, *measured) for item, measured in zip(run.scored_items, stored["scores"], strict=True)]
    return Start(frozenset(stored["trained_on"]), scores, scenes)


def _read_scenes(path: epath.Path, run: RunPlan) -> list[DecodedImage]:
    try:
        return rehearsal.read_scenes(path.read_bytes(), with_points=bool(run.step.loss.terms))
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it, or choose another --workdir.") from error
