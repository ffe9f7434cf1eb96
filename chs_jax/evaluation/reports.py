"""Self-contained HTML reports. Each shows a bounded number of small pictures, however large the data set."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.audit import Audit, Suspect
from chs_jax.evaluation.metrics import predictions
from chs_jax.evaluation.scores import MEAN, ImageScore, summarise, summary_table
from chs_jax.predict.counter import Counter
from chs_jax.predict.heatmap import colour_over, draw_heatmap, draw_points

_WORST_IMAGES, _SUSPECTS, _DUPLICATE_GROUPS, _LISTED_IMAGES = 12, 100, 50, 200
_CROP_SIDE = 300


def evaluation_report(title: str, scores: Sequence[ImageScore], counter: Counter) -> str:
    worst = sorted(scores, key=lambda score: -abs(score.error))[:_WORST_IMAGES]
    counted = predictions(counter, [score.item for score in worst], "Drawing")
    pictures = [_embedded(draw_heatmap(example.picture(), prediction), 720) for example, prediction in counted]
    labelled = np.array([score.item.count for score in scores])
    predicted = np.array([score.counts[MEAN] for score in scores])
    return _render(
        "evaluation.html",
        title=title,
        table=summary_table(summarise(scores)),
        scatter=_scatter(labelled, predicted),
        by_size=_errors_by_size(labelled, predicted),
        worst=[(score.as_row(), picture) for score, picture in zip(worst, pictures, strict=True)],
    )


def audit_report(title: str, audit: Audit) -> str:
    def thumbnails(group: list[PreparedImage]) -> list[tuple[PreparedImage, str]]:
        return [(item, _embedded(item.read().picture(), 300)) for item in group[:4]]

    return _render(
        "audit.html",
        title=title,
        audit=audit,
        suspects=[(suspect.as_row(), *_crops(suspect)) for suspect in audit.suspects[:_SUSPECTS]],
        duplicates=[(len(group), thumbnails(group)) for group in audit.duplicates[:_DUPLICATE_GROUPS]],
        most_listed=_LISTED_IMAGES,
    )


def _crops(suspect: Suspect) -> tuple[str, str]:
    """The region with its points, and with the prediction."""
    example, corner = suspect.item.read(), np.array(suspect.view[:2])
    extent = suspect.view[2:] - corner
    zoom = _CROP_SIDE / extent.max()
    with_points = example.picture().resize(
        np.maximum(1, (zoom * extent).round()).astype(int).tolist(), box=suspect.view
    )
    # The colour scale has a minimum, or noise in an empty region would be drawn in the hottest colour.
    with_prediction = colour_over(with_points, suspect.view_cells, max(suspect.view_cells.max(), 0.01))
    draw_points(with_points, zoom * (example.points_xy - corner), radius=4)
    outline = (zoom * (np.reshape(suspect.box, (2, 2)) - corner)).ravel().tolist()
    for crop in (with_points, with_prediction):
        ImageDraw.Draw(crop).rectangle(outline, outline="yellow", width=2)
    return _embedded(with_points, _CROP_SIDE), _embedded(with_prediction, _CROP_SIDE)


def _scatter(labelled: np.ndarray, predicted: np.ndarray) -> str:
    figure, top = Figure(figsize=(5, 4.2), layout="constrained"), 1.05 * max(labelled.max(), predicted.max(), 1)
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color="grey", linewidth=1)
    axes.scatter(labelled, predicted, s=14, alpha=0.6, linewidths=0, clip_on=False)
    axes.set(xlabel="Labelled people", ylabel="Predicted people", xlim=(0, top), ylim=(0, top))
    return _chart(figure)


def _errors_by_size(labelled: np.ndarray, predicted: np.ndarray) -> str:
    groups = np.array_split(np.argsort(labelled, kind="stable"), min(6, len(labelled)))
    errors, places = [(predicted - labelled)[group] for group in groups], np.arange(len(groups))
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.bar(places - 0.2, [np.abs(own).mean() for own in errors], 0.4, label="Mean absolute error")
    axes.bar(places + 0.2, [own.mean() for own in errors], 0.4, label="Bias (below 0: counts too few)")
    axes.axhline(0, color="grey", linewidth=1)
    axes.set_xticks(places, [f"{labelled[group].min()} to\n{labelled[group].max()}" for group in groups])
    axes.set(xlabel="Labelled people, in groups of equally many images", ylabel="People")
    axes.legend()
    return _chart(figure)


def _chart(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return _data_url("png", buffer)


def _embedded(picture: Image.Image, side: int) -> str:
    small, buffer = Image.fromarray(np.asarray(picture)), io.BytesIO()  # A bare copy, without the photo's metadata.
    small.thumbnail((side, side))
    small.save(buffer, "JPEG", quality=82)
    return _data_url("jpeg", buffer)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("chs_jax.evaluation")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template).render(values)
