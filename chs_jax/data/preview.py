"""Draws prepared records, for checking by eye that the labels lie on the heads."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from chs_jax.data import datasets
from chs_jax.data.masks import read_mask, within
from chs_jax.predict.heatmap import draw_heatmap
from chs_jax.predict.prediction import Prediction
from chs_jax.replacing import replacing
from tfds_builders.builder import CrowdBuilder
from tfds_builders.images import Drawing
from tfds_builders.records import UNLABELLED

_PER_SPLIT = 4


def draw_samples(builders: Sequence[CrowdBuilder], folder: Path, mask_setting: str | None = None) -> int:
    """Draws a few records from across each split, as training sees them, and returns how many."""
    chosen: dict[str, list[datasets.Item]] = {}
    for builder in builders:
        for split in (split for split in builder.index if split != UNLABELLED):
            items = datasets.items_of(builder, split)
            chosen.setdefault(split, []).extend(items[:: max(1, len(items) // _PER_SPLIT)][:_PER_SPLIT])
    if mask_setting:
        chosen = within(read_mask(mask_setting, chosen), chosen)
    samples = [item for items in chosen.values() for item in items]
    for number, item in enumerate(samples, start=1):
        example = item.read()
        labels = Prediction((example.image.height, example.image.width), {"labels": example.density})
        name = f"{number:02}-{item.split}-{PurePosixPath(item.name).stem[:50]}{Drawing.SAMPLE}"
        with replacing(folder / name) as draft:
            draw_heatmap(example.image, labels, points_xy=example.points_xy).save(draft, "PNG")
    return len(samples)
