"""Scores a split with all hosts sharing the work, and writes a finished run's results."""

import json
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from chs_jax.data.datasets import Example, Item
from chs_jax.evaluation.metrics import count_errors, predictions
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from chs_jax.training import hosts
from chs_jax.training.setup import Run
from chs_jax.weights.folder import Model, write_atomically, write_model
from chs_jax.weights.workdir import read_selected

log = logging.getLogger(__name__)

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
    show_first: Callable[[Example, Prediction], None] | None = None,
) -> dict[str, Any]:
    """Every host calls this and gets the same result. Each image is counted on exactly one of them."""
    mine = range(jax.process_index(), len(items), jax.process_count())
    counted = predictions(Counter(model, precision=precision), [items[index] for index in mine], f"Scoring {title}")
    by_index = {}
    for index, (example, prediction) in zip(mine, counted, strict=True):
        by_index[index] = prediction.head_counts
        if index == 0 and show_first:
            show_first(example, prediction)
    by_index = {index: counts for share in hosts.gather(by_index) for index, counts in share.items()}
    by_head = {head: np.array([by_index[index][head] for index in range(len(items))]) for head in by_index[0]}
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


def finish(run: Run, workdir: epath.Path) -> dict[str, Any]:
    """Exports the selected checkpoint and scores it on the test split, unless that has been done."""
    path = workdir / "results.json"
    if results := hosts.on_leader(lambda: path.exists() and json.loads(path.read_bytes())):
        return results
    record, variables = hosts.on_each(lambda: read_selected(workdir))
    model = run.model(variables)
    hosts.on_leader(lambda: write_model(model, workdir / "model"))
    split, items = ("test", run.test_items) if run.test_items else ("validation", run.selection_items)
    log.info("Scoring the checkpoint of step %d on %d %s images", record.step, len(items), split)
    results = {
        **score(model, items, split, run.config.precision),
        "split": split,
        "selected_on": run.config.select_on,
        "protocol": PROTOCOLS[run.config.select_on, split],
        "checkpoint": {"step": record.step, "epoch": record.epoch, "selection_mae": record.score},
        "train_images": len(run.train_items),
    }
    hosts.on_leader(lambda: write_atomically(path, json.dumps(results, indent=1).encode()))
    return results
