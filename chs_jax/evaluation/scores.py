"""A model's errors on a split, image by image and in summary. Training and `chs evaluate` both score through here."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from chs_jax.data.decoded import DecodedImage
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.metrics import (
    GAME_LEVELS,
    bootstrap_intervals,
    count_errors,
    grid_error,
    mean_interval,
    nae,
    predictions,
)
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction

MEAN = "mean"


@dataclasses.dataclass(frozen=True)
class ImageScore:
    item: PreparedImage
    # By head, and for their `MEAN`.
    counts: dict[str, float]
    grid_errors: dict[str, list[float]]

    @property
    def error(self) -> float:
        return self.counts[MEAN] - self.item.count

    def as_row(self) -> dict[str, Any]:
        row = {"dataset": self.item.dataset, "image": self.item.name, "labelled": self.item.count}
        row |= {"predicted": self.counts[MEAN], "error": self.error}
        row |= {f"predicted_{head}": count for head, count in self.counts.items() if head != MEAN}
        return row | {f"game{level}": error for level, error in zip(GAME_LEVELS, self.grid_errors[MEAN], strict=True)}


def score_images(
    counter: Counter,
    items: Sequence[PreparedImage],
    title: str = "Evaluating",
    show_first: Callable[[DecodedImage, Prediction], None] | None = None,
) -> Iterator[ImageScore]:
    for item, (image, prediction) in zip(items, predictions(counter, items, title), strict=True):
        if show_first and item is items[0]:
            show_first(image, prediction)
        grid_errors = {
            head: [grid_error(cells, image.points_xy / image.size_wh, level) for level in GAME_LEVELS]
            for head, cells in {MEAN: prediction.cells, **prediction.head_cells}.items()
        }
        yield ImageScore(item, {MEAN: prediction.count, **prediction.head_counts}, grid_errors)


def summarise(scores: Sequence[ImageScore]) -> dict[str, Any]:
    """The errors of the heads' mean, with each head's own under "heads" and each data set's under "datasets"."""
    heads = {head: _summary_of(head, scores) for head in scores[0].counts}
    datasets = {
        name: _summary_of(MEAN, [score for score in scores if score.item.dataset == name])
        for name in dict.fromkeys(score.item.dataset for score in scores)
    }
    return {**heads.pop(MEAN), "heads": heads, "datasets": datasets}


def _summary_of(head: str, scores: Sequence[ImageScore]) -> dict[str, Any]:
    labelled = np.array([score.item.count for score in scores], float)
    predicted = np.array([score.counts[head] for score in scores])
    games: Float[np.ndarray, " levels"] = np.mean([score.grid_errors[head] for score in scores], axis=0)
    halves = zip(("less_crowded", "more_crowded"), np.array_split(np.argsort(labelled, kind="stable"), 2), strict=True)
    return {
        **count_errors(predicted, labelled),
        "bias": float((predicted - labelled).mean()),
        "images": len(scores),
        **bootstrap_intervals(predicted, labelled),
        "nae": nae(predicted, labelled),
        **{f"game{level}": float(game) for level, game in zip(GAME_LEVELS, games, strict=True)},
        **{name: count_errors(predicted[half], labelled[half]) if half.size else None for name, half in halves},
    }


def difference(scores: Sequence[ImageScore], baseline: Sequence[ImageScore]) -> dict[str, Any]:
    """How much larger the MAE is than the baseline's on the same images. Pairing cancels how hard each image is."""
    changes = np.array([abs(own.error) - abs(other.error) for own, other in zip(scores, baseline, strict=True)])
    return {"mae": float(changes.mean()), "mae_interval": mean_interval(changes)}


def with_interval(errors: dict[str, Any], key: str, sign: str = "") -> str:
    interval = errors[f"{key}_interval"]
    return f"{errors[key]:{sign}.1f}" + (f" ({interval[0]:{sign}.1f} to {interval[1]:{sign}.1f})" if interval else "")


def summary_table(summary: dict[str, Any]) -> list[list[str]]:
    datasets = summary["datasets"] if len(summary["datasets"]) > 1 else {}
    return table_of([(MEAN, summary), *summary["heads"].items(), *datasets.items()])


def table_of(columns: Sequence[tuple[str, dict[str, Any]]]) -> list[list[str]]:
    """A row for each measure and a column for each titled summary, as text."""
    images = columns[0][1]["images"]
    interval = " (95% interval)" if columns[0][1]["mae_interval"] else ""
    has_range = any(own.get("coverage") is not None for _, own in columns)

    def number(value: float | None, digits: int = 1) -> str:
        return "-" if value is None else f"{value:.{digits}f}"

    def cells(own: dict[str, Any]) -> dict[str, str]:
        texts = {f"{key.upper()}{interval}": with_interval(own, key) for key in ("mae", "rmse")}
        texts |= {"Bias": f"{own['bias']:+.1f}", "NAE": number(own["nae"], 3)}
        texts |= {f"GAME({level})": number(own[f"game{level}"]) for level in GAME_LEVELS}
        for half in ("less", "more"):
            errors = own[f"{half}_crowded"] or {}
            texts[f"MAE / RMSE, {half} crowded half"] = f"{number(errors.get('mae'))} / {number(errors.get('rmse'))}"
        if has_range:
            texts["Labels within the 90% range"] = "-" if own.get("coverage") is None else f"{own['coverage']:.0%}"
        return texts

    by_column = [cells(own) for _, own in columns]
    rows = [[measure, *(texts[measure] for texts in by_column)] for measure in by_column[0]]
    return [[images_in_words(images), *(title for title, _ in columns)], *rows]


def images_in_words(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"
