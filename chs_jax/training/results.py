"""The scores of a run: its starting model's, and at the end its own."""

import dataclasses
import json
import logging
from typing import Any

from etils import epath

from chs_jax.data.held_out import lie_among_training_frames
from chs_jax.evaluation.scores import ImageScore, summarise
from chs_jax.training import hosts
from chs_jax.training.scoring import score
from chs_jax.training.setup import Run
from chs_jax.training.stopping import Interrupted, StopRequest
from chs_jax.training.verdict import verdict
from chs_jax.training.workdir import Claim
from chs_jax.weights.folder import write_atomically, write_model
from chs_jax.weights.locate import open_model
from chs_jax.weights.workdir import read_selected
from tfds_builders.buckets import names_in

log = logging.getLogger(__name__)

RESULTS_FILE, _START_FILE = "results.json", "start.json"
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


def record_start(run: Run, workdir: epath.Path, claim: Claim, stop: StopRequest) -> None:
    """Keeps all that the run needs of its starting model, which may be gone when it resumes. Every host calls this."""
    start = None
    if run.config.init_from:
        model = dataclasses.replace(open_model(run.config.init_from), mask=run.mask)
        scores = score(model, run.scored_items, "the starting model", run.config.precision, stop)
        if scores is None:
            raise Interrupted("Stopped before training began.")
        start = {"trained_on": model.trained_on or [], "scores": [(own.counts, own.grid_errors) for own in scores]}
    if hosts.is_leader():
        claim.confirm()
        if start:
            write_atomically(workdir / _START_FILE, json.dumps(start).encode())
        else:
            (workdir / _START_FILE).unlink(missing_ok=True)


def inherited_images(workdir: epath.Path) -> list[str]:
    return (_read(workdir / _START_FILE) or {}).get("trained_on", [])


def _read(path: epath.Path) -> dict[str, Any] | None:
    return hosts.on_leader(lambda: json.loads(path.read_bytes()) if path.name in names_in(path.parent) else None)


def finish(run: Run, workdir: epath.Path, claim: Claim, stop: StopRequest) -> dict[str, Any]:
    """Exports the selected checkpoint and scores it, unless that has been done."""
    if results := _read(workdir / RESULTS_FILE):
        return results
    record, variables = read_selected(workdir)
    model, split, items = run.model(variables), "+".join(run.scored), run.scored_items
    if hosts.is_leader():
        claim.confirm()
        write_model(model, workdir / "model")
    log.info("Scoring the checkpoint of step %d on %d %s images", record.step, len(items), split)
    scores = score(model, items, split, run.config.precision, stop)
    if scores is None:
        raise Interrupted(f"Stopped after training, while scoring the {split} split. Run the same command to finish.")
    results = {
        **summarise(scores),
        "split": split,
        "selected_on": run.config.select_on,
        "protocol": _PROTOCOLS[run.config.select_on, split] if run.selection_items else _WITHOUT_SELECTION,
        "checkpoint": {"step": record.step, "epoch": record.epoch, "selection_mae": record.score},
        "train_images": len(run.train_items),
    }
    sentences = []
    if start := _read(workdir / _START_FILE):
        before = [ImageScore(item, *measured) for item, measured in zip(items, start["scores"], strict=True)]
        seen = sum(map(set(start["trained_on"]).__contains__, (item.entry.image_digest for item in items)))
        results["before"] = summarise(before)
        sentences.append(verdict(before, scores, seen))
        if run.config.select_on == split:
            sentences.append("These images also chose the checkpoint, so the score is optimistic.")
    if lie_among_training_frames(run.scored, run.train_items):
        sentences.append(_AMONG_TRAINING_FRAMES)
    results |= {"verdict": " ".join(sentences)} if sentences else {}
    if hosts.is_leader():
        claim.confirm()
        write_atomically(workdir / RESULTS_FILE, json.dumps(results, indent=1).encode())
    return results
