"""Draws prepared records, for checking by eye that the labels lie on the people."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from chs_jax.data.datasets import Dataset
from chs_jax.data.masks import read_mask, within
from chs_jax.data.prepared import Splits
from chs_jax.drawings import Drawing
from chs_jax.predict.heatmap import draw_heatmap
from chs_jax.predict.prediction import Prediction
from chs_jax.replacing import replacing
from tfds_builders.preparing.records import UNLABELLED

_PER_SPLIT = 4


def draw_samples(datasets: Sequence[Dataset], folder: Path, mask_setting: str | None = None) -> int:
    """Draws a few records from across each split, as training sees them, and returns how many."""
    chosen: Splits = {}
    for dataset in datasets:
        for split, items in dataset.splits.items():
            if split != UNLABELLED:
                chosen.setdefault(split, []).extend(items[:: max(1, len(items) // _PER_SPLIT)][:_PER_SPLIT])
    if mask_setting:
        chosen = within(read_mask(mask_setting, chosen), chosen)
    samples = [item for items in chosen.values() for item in items]
    for number, item in enumerate(samples, start=1):
        image = item.read()
        labels = Prediction(image.size_wh[::-1], {"labels": image.density})
        name = f"{number:02}-{item.split}-{PurePosixPath(item.name).stem[:50]}{Drawing.SAMPLE}"
        with replacing(folder / name) as draft:
            draw_heatmap(image.picture(), labels, points_xy=image.points_xy).save(draft, "PNG")
    return len(samples)
