"""chs evaluate"""

import argparse
import json
from pathlib import Path, PurePosixPath

from chs_jax.cli import inspection
from chs_jax.data.datasets import Item
from chs_jax.evaluation.metrics import predictions
from chs_jax.evaluation.scores import score_images, summarise, summary_table
from chs_jax.predict.counter import Counter
from tfds_builders.errors import InputError
from tfds_builders.records import UNLABELLED


def run(flags: argparse.Namespace) -> None:
    if flags.submission and (flags.csv or flags.report or flags.json):
        raise InputError("--submission scores nothing, so it cannot go with --json, --csv or --report.")
    counter, splits = inspection.open_model_and_splits(flags)
    if flags.submission:
        _write_submission(flags.submission, counter, splits.get(UNLABELLED, []))
        return
    scores = score_images(counter, inspection.labelled_items(splits, flags.split))
    summary = {**summarise(scores), "split": flags.split}
    if flags.json:
        print(json.dumps(summary))
    else:
        inspection.print_table(summary_table(summary))
    if flags.csv:
        inspection.write_csv(flags.csv, [score.as_row() for score in scores])
    if flags.report:
        from chs_jax.evaluation.reports import evaluation_report  # Slow to import.

        inspection.write_text(flags.report, evaluation_report(inspection.title("Evaluation", flags), scores, counter))


def _write_submission(path: Path, counter: Counter, items: list[Item]) -> None:
    if not items:
        raise InputError("--submission is for a data set whose test labels are hidden, such as --config=nwpu.")
    counted = zip(items, predictions(counter, items, "Counting"), strict=True)
    lines = [f"{PurePosixPath(item.name).stem} {prediction.count:.4f}\n" for item, (_, prediction) in counted]
    inspection.write_text(path, "".join(lines))
