"""Looks for labelling errors: where two different heads agree with each other and not with the labels."""

import dataclasses
import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from chs_jax.data.decoded import DecodedImage
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.duplicates import find_duplicates
from chs_jax.evaluation.metrics import predictions
from chs_jax.evaluation.suspects import KINDS, gather_evidence
from chs_jax.predict.counter import Counter
from chs_jax.predict.prediction import Prediction
from tfds_builders.common.density import count_by_cell, inside, rebin

Box = tuple[float, float, float, float]
_CONTEXT_PIXELS = 48


@dataclasses.dataclass(frozen=True)
class Suspect:
    """Boxes are left, top, right, bottom in the prepared image."""

    item: PreparedImage
    kind: str
    score: float
    labelled: int
    predicted: float
    box: Box
    # The region with its surroundings, and the prediction there, for drawing.
    view: Box
    view_cells: Float[np.ndarray, "rows columns"]
    # From the prepared image's pixels to those of the user's own file.
    to_source: float

    def as_row(self) -> dict[str, Any]:
        sides = zip(("left", "top", "right", "bottom"), self.box, strict=True)
        row = {**_where(self.item), "kind": self.kind, "score": self.score}
        row |= {"labelled": self.labelled, "predicted": self.predicted}
        return row | {side: round(value * self.to_source) for side, value in sides}


@dataclasses.dataclass(frozen=True)
class Audit:
    images: int
    # How many of them the model was trained on. None: the model does not say.
    trained_on: int | None
    suspects: list[Suspect]
    outside: list[dict[str, Any]]
    repeated: list[dict[str, Any]]
    duplicates: list[list[PreparedImage]]

    @property
    def caution(self) -> str | None:
        if self.trained_on == 0:
            return None
        seen = "may have been trained on" if self.trained_on is None else f"was trained on {self.trained_on} of"
        return f"The model {seen} these {self.images} images, so it may have memorised their errors and miss them."

    def as_json(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "trained_on": self.trained_on,
            "caution": self.caution,
            "suspects": [suspect.as_row() for suspect in self.suspects],
            "outside": self.outside,
            "repeated": self.repeated,
            "duplicates": [[item.full_name for item in group] for group in self.duplicates],
        }


def audit(counter: Counter, items: Sequence[PreparedImage], all_items: Sequence[PreparedImage], top: int) -> Audit:
    """Audits the labels of `items`, and looks for duplicates among `all_items`."""
    suspects: list[Suspect] = []
    outside, repeated = [], []
    for item, (image, prediction) in zip(items, predictions(counter, items, "Auditing"), strict=True):
        to_source = item.entry.source_width / image.size_wh[0]
        bar = suspects[-1].score if len(suspects) == top else 0
        own = _suspects_in(item, image, prediction, counter.model.sigma, bar)
        suspects = heapq.nlargest(top, [*suspects, *own], key=lambda suspect: suspect.score)
        points_xy = image.points_xy.astype(float)
        places, times = np.unique(points_xy, axis=0, return_counts=True)
        outside += _listing(item, points_xy[~inside(points_xy, image.size_wh)] * to_source)
        repeated += _listing(item, places[times > 1] * to_source)
    trained_on = counter.model.count_trained_on(item.entry.image_digest for item in items)
    return Audit(len(items), trained_on, suspects, outside, repeated, find_duplicates(all_items))


def _suspects_in(
    item: PreparedImage, image: DecodedImage, prediction: Prediction, sigma: float, bar: float
) -> Iterator[Suspect]:
    evidence = gather_evidence(prediction, image.points_xy, sigma)
    scores, (width, height) = evidence.scores(), image.size_wh
    labelled = count_by_cell(image.points_xy, (width, height), evidence.labelled.shape)
    region_wh = np.divide((height, width), labelled.shape)[::-1]
    for row, column in np.argwhere(scores.max(axis=0) > bar):
        box = np.array([column, row, column + 1, row + 1]) * np.tile(region_wh, 2)
        view = (box + _CONTEXT_PIXELS * np.array([-1, -1, 1, 1])).clip(0, [width, height] * 2)
        yield Suspect(
            item,
            KINDS[scores[:, row, column].argmax()],
            float(scores[:, row, column].max()),
            int(labelled[row, column]),
            float(evidence.predicted[:, row, column].mean()),
            tuple(box.tolist()),
            tuple(view.tolist()),
            rebin(prediction.cells, (56, 56), tuple(view / np.tile(prediction.cell_wh, 2))),
            item.entry.source_width / width,
        )


def _where(item: PreparedImage) -> dict[str, Any]:
    return {"dataset": item.dataset, "split": item.split, "image": item.name}


def _listing(item: PreparedImage, points_xy: Float[np.ndarray, "points 2"]) -> list[dict[str, Any]]:
    return [{**_where(item), "points": points_xy.round(1).tolist()}] if len(points_xy) else []
