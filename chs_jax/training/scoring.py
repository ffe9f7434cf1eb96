"""Scores a split with all hosts sharing the work, and writes a finished run's results."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from etils import epath

from chs_jax.data.datasets import Example, Item
from chs_jax.evaluation.metrics import count_errors, predictions
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from chs_jax.training import hosts
from chs_jax.training.setup import Run
from chs_jax.training.stopping import Interrupted, StopRequest
from chs_jax.training.workdir import Claim
from chs_jax.weights.folder import Model, write_atomically, write_model
from chs_jax.weights.workdir import read_selected

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_POLL_SECONDS = 0.1
# By the split that chose the checkpoint and the split that was scored.
PROTOCOLS = {
    (
        "validation",
        "validation",
    ): "no labelled test split; scored on the images that chose the checkpoint, which is optimistic",
    ("validation", "test"): "checkpoint chosen on validation images; test split scored once",
    ("test", "test"): "trained on all training images; best of several test scores, which is optimistic",
}


def score(
    model: Model,
    items: Sequence[Item],
    title: str,
    precision: str,
    stop: StopRequest,
    show_first: Callable[[Example, Prediction], None] | None = None,
) -> dict[str, Any] | None:
    """Every host calls this and gets the same result: None if any gave up because of `stop`.

    Each image is counted on exactly one host.
    """
    mine = items[hosts.index() :: hosts.count()]
    counted = predictions(Counter(model, precision=precision), mine, f"Scoring {title}")
    own: list[dict[str, float]] = []
    for example, prediction in _until_stopped(counted, stop):
        if not own and show_first:
            show_first(example, prediction)
        own.append(prediction.head_counts)
    shares = hosts.gather(own)
    if sum(map(len, shares)) < len(items):
        return None
    by_index = [shares[index % len(shares)][index // len(shares)] for index in range(len(items))]
    by_head = {head: np.array([counts[head] for counts in by_index]) for head in by_index[0]}
    labelled = np.array([item.count for item in items], float)
    predicted, datasets = np.mean(list(by_head.values()), axis=0), np.array([item.dataset for item in items])
    return {
        **count_errors(predicted, labelled),
        "images": len(items),
        "heads": {head: count_errors(counts, labelled) for head, counts in by_head.items()},
        "datasets": {
            name: count_errors(predicted[datasets == name], labelled[datasets == name])
            for name in dict.fromkeys(datasets.tolist())
        },
    }


def _until_stopped(results: Iterator[Result], stop: StopRequest) -> Iterator[Result]:
    """Draws each result on another thread, so that a stop waits neither for an image nor for a compilation."""
    worker = ThreadPoolExecutor(1)
    try:
        while not stop.anywhere():
            pending = worker.submit(next, results, None)
            while not wait([pending], _POLL_SECONDS).done:
                if stop.anywhere():
                    return
            if (result := pending.result()) is None:
                return
            yield result
    finally:
        worker.shutdown(wait=False)


def finish(run: Run, workdir: epath.Path, claim: Claim, stop: StopRequest) -> dict[str, Any]:
    """Exports the selected checkpoint and scores it on the test split, unless that has been done."""
    path = workdir / "results.json"
    if results := hosts.on_leader(lambda: path.exists() and json.loads(path.read_bytes())):
        return results
    record, variables = read_selected(workdir)
    model = run.model(variables)
    if hosts.is_leader():
        claim.confirm()
        write_model(model, workdir / "model")
    split, items = ("test", run.test_items) if run.test_items else ("validation", run.selection_items)
    log.info("Scoring the checkpoint of step %d on %d %s images", record.step, len(items), split)
    scores = score(model, items, split, run.config.precision, stop)
    if scores is None:
        raise Interrupted(f"Stopped after training, while scoring the {split} split. Run the same command to finish.")
    results = {
        **scores,
        "split": split,
        "selected_on": run.config.select_on,
        "protocol": PROTOCOLS[run.config.select_on, split],
        "checkpoint": {"step": record.step, "epoch": record.epoch, "selection_mae": record.score},
        "train_images": len(run.train_items),
    }
    if hosts.is_leader():
        claim.confirm()
        write_atomically(path, json.dumps(results, indent=1).encode())
    return results
