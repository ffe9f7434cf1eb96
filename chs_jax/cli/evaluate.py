"""chs evaluate"""

import argparse
import json
import logging
from pathlib import Path, PurePosixPath
from typing import Any

from chs_jax.cli import inspection
from chs_jax.cli.outputs import Output, guard_outputs
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.metrics import MIN_IMAGES_FOR_INTERVAL, predictions
from chs_jax.evaluation.scores import (
    MEAN,
    ImageScore,
    difference,
    images_in_words,
    score_images,
    summarise,
    summary_table,
    table_of,
    with_interval,
)
from chs_jax.predict.counter import Counter
from chs_jax.weights.calibration import coverage
from tfds_builders.common.errors import InputError
from tfds_builders.preparing.records import UNLABELLED

log = logging.getLogger(__name__)
_TITLE = "Evaluation"
_HEADER = rb'("model",)?"dataset","image","labelled","predicted","error"(,"(predicted_\w+|game\d)")+\r\n'
_SUBMISSION = rb"(\d+ \d+\.\d{4}\n)+[\d. ]*\Z"


def run(flags: argparse.Namespace) -> None:
    if flags.submission and (flags.csv or flags.report or flags.json):
        raise InputError("--submission scores nothing, so it cannot go with --json, --csv or --report.")
    names = flags.model or ["bundled"]
    if len(names) > 1 and (flags.submission or flags.report):
        raise InputError("--report and --submission are for one --model. To compare several, use --json or --csv.")
    report = inspection.report_output(flags.report, _TITLE)
    guard_outputs([Output(flags.csv, _HEADER), Output(flags.submission, _SUBMISSION), report])
    opened = inspection.open_models_and_splits(flags, names)
    counter, splits = opened[0]
    if flags.submission:
        _write_submission(flags.submission, counter, splits.get(UNLABELLED, []))
        return
    scores = [list(score_images(own, inspection.labelled_items(items, flags.split))) for own, items in opened]
    summaries = [
        {**summarise(own), "model": name, "trained_on": _trained_on(scorer, own), "coverage": _coverage(scorer, own)}
        for name, (scorer, _), own in zip(names, opened, scores, strict=True)
    ]
    scope = {"split": flags.split, "left_out": len(inspection.labelled_items(splits, "all")) - len(scores[0])}
    _caution(summaries, **scope)
    if len(names) > 1:
        _compare(flags, summaries, scores, scope)
        return
    if flags.json:
        print(json.dumps(summaries[0] | scope))
    else:
        inspection.print_table(summary_table(summaries[0]))
    if flags.csv:
        inspection.write_csv(flags.csv, [score.as_row() for score in scores[0]])
    if flags.report:
        from chs_jax.evaluation.reports import evaluation_report  # Slow to import.

        page = evaluation_report(inspection.title(_TITLE, flags, names[0]), scores[0], counter)
        inspection.write_text(flags.report, page)


def _trained_on(counter: Counter, scores: list[ImageScore]) -> int | None:
    return counter.model.count_trained_on(score.item.entry.image_digest for score in scores)


def _coverage(counter: Counter, scores: list[ImageScore]) -> float | None:
    counted, labelled = [score.counts[MEAN] for score in scores], [score.item.count for score in scores]
    return coverage(counter.model.calibration, counted, labelled)


def _caution(summaries: list[dict[str, Any]], split: str, left_out: int) -> None:
    if left_out:
        log.info(
            "Left out the labels of %s outside the %s split. --split=all scores them too.",
            images_in_words(left_out),
            split,
        )
    if summaries[0]["images"] < MIN_IMAGES_FOR_INTERVAL:
        log.info("An interval needs at least %d images.", MIN_IMAGES_FOR_INTERVAL)
    for summary in summaries:
        if summary["trained_on"]:
            log.warning("%(model)s was trained on %(trained_on)d of these images, so its score is optimistic.", summary)


def _compare(
    flags: argparse.Namespace, summaries: list[dict[str, Any]], scores: list[list[ImageScore]], scope: dict[str, Any]
) -> None:
    """Each model against the first."""
    for summary, own in zip(summaries[1:], scores[1:], strict=True):
        summary["difference"] = difference(own, scores[0])
    if flags.json:
        print(json.dumps({"models": summaries, **scope}))
    else:
        rows = table_of([(summary["model"], summary) for summary in summaries])
        rows.insert(
            2, ["MAE minus the first's", "", *(with_interval(own["difference"], "mae", "+") for own in summaries[1:])]
        )
        for name in summaries[0]["datasets"] if len(summaries[0]["datasets"]) > 1 else ():
            rows.append([f"MAE, {name}", *(with_interval(own["datasets"][name], "mae") for own in summaries)])
        inspection.print_table(rows)
    if flags.csv:
        by_model = zip(summaries, scores, strict=True)
        inspection.write_csv(
            flags.csv, [{"model": own["model"], **score.as_row()} for own, some in by_model for score in some]
        )


def _write_submission(path: Path, counter: Counter, items: list[PreparedImage]) -> None:
    if not items:
        raise InputError("--submission is for a data set whose test labels are hidden, such as --config=nwpu.")
    counted = zip(items, predictions(counter, items, "Counting"), strict=True)
    lines = [f"{PurePosixPath(item.name).stem} {prediction.count:.4f}\n" for item, (_, prediction) in counted]
    inspection.write_text(path, "".join(lines))
