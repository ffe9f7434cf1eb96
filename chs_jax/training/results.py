"""The end of a run: its model folder and its scores."""

import dataclasses
import json
import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from chs_jax.data.held_out import lie_among_training_frames
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.scores import MEAN, ImageScore, summarise
from chs_jax.training import hosts
from chs_jax.training.claim import Claim, read_json
from chs_jax.training.plan import RunPlan
from chs_jax.training.scoring import score
from chs_jax.training.start import Start
from chs_jax.training.stopping import Interrupted, StopRequest
from chs_jax.training.verdict import verdict
from chs_jax.weights.calibration import MIN_IMAGES, Calibration
from chs_jax.weights.checkpoint import CheckpointInfo, read_selected, write_info
from chs_jax.weights.folder import Model, write_atomically, write_model
from chs_jax.weights.workdir import MODEL_FOLDER, RESULTS_FILE

log = logging.getLogger(__name__)

# By the split that chose the checkpoint and the split that was scored.
_PROTOCOLS = {
    ("validation", "validation"): (
        "no labelled test split; scored on the images that chose the checkpoint, which is optimistic"
    ),
    ("validation", "test"): "checkpoint chosen on validation images; test split scored once",
    ("test", "test"): "trained on all training images; best of several test scores, which is optimistic",
}
_WITHOUT_SELECTION = "the last checkpoint, scored once on held-out images"
_AMONG_TRAINING_FRAMES = (
    "The held-out images show the same scene as the training images beside them, so the score is optimistic. "
    "For a fair one, put later frames into a folder named test, and the others into one named train."
)


def finish(
    run: RunPlan,
    start: Start,
    workdir: epath.Path,
    claim: Claim,
    stop: StopRequest,
    validations: Mapping[int, list[ImageScore]],
) -> dict[str, Any]:
    """Exports the selected checkpoint and scores it, unless that has been done. `validations` are by step."""
    if results := read_json(workdir / RESULTS_FILE):
        return results
    info, variables = read_selected(workdir)
    model, split, items = run.model(variables), "+".join(run.scored), run.scored_items
    _export(model, info, workdir, claim)  # At once, so that a run that is stopped while scoring has its model.
    # Test images calibrate the range only where nothing else is held out.
    held_out, scores = run.selection_items or items, None
    if len(held_out) >= MIN_IMAGES:
        title = run.config.select_on if run.selection_items else split
        own = validations.get(info.step) or _score(model, held_out, title, run, stop)
        calibration = Calibration.of([image.counts[MEAN] for image in own], [item.count for item in held_out])
        _export(dataclasses.replace(model, calibration=calibration), info, workdir, claim)
        scores = own if held_out == items else None
    log.info("Scoring the checkpoint of step %d on %d %s images", info.step, len(items), split)
    scores = scores or _score(model, items, split, run, stop)
    results = {
        **summarise(scores),
        "split": split,
        "selected_on": run.config.select_on,
        "protocol": _PROTOCOLS[run.config.select_on, split] if run.selection_items else _WITHOUT_SELECTION,
        "checkpoint": {"step": info.step, "epoch": info.epoch, "selection_mae": info.score},
        "train_images": len(run.train_items),
    }
    sentences = []
    if start.scores:
        seen = len([item for item in items if item.entry.image_digest in start.trained_on])
        results["before"] = summarise(start.scores)
        sentences.append(verdict(start.scores, scores, seen))
        if run.config.select_on == split:
            sentences.append("These images also chose the checkpoint, so the score is optimistic.")
    if lie_among_training_frames(run.scored, run.train_items):
        sentences.append(_AMONG_TRAINING_FRAMES)
    results |= {"verdict": " ".join(sentences)} if sentences else {}
    if hosts.is_leader():
        claim.confirm()
        write_atomically(workdir / RESULTS_FILE, json.dumps(results, indent=1).encode())
    return results


def _score(model: Model, items: list[PreparedImage], split: str, run: RunPlan, stop: StopRequest) -> list[ImageScore]:
    if (scores := score(model, items, split, run.config.precision, stop)) is None:
        raise Interrupted(f"Stopped after training, while scoring the {split} split. Run the same command to finish.")
    return scores


def _export(model: Model, info: CheckpointInfo, workdir: epath.Path, claim: Claim) -> None:
    """The checkpoint gets the same description, so that the workdir and its model folder count alike."""
    if hosts.is_leader():
        claim.confirm()
        write_model(model, workdir / MODEL_FOLDER)
        write_info(workdir, dataclasses.replace(info, model=model.describe()))
