"""Draws prepared records, for checking by eye that the labels lie on the heads."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from chs_jax.data import datasets
from chs_jax.predict.heatmap import draw_heatmap
from chs_jax.predict.prediction import Prediction
from tfds_builders.builder import CrowdBuilder
from tfds_builders.images import Drawing
from tfds_builders.records import UNLABELLED

_PER_SPLIT = 4


def draw_samples(builders: Sequence[CrowdBuilder], folder: Path) -> int:
    """Draws a few records from across each split, and returns how many."""
    folder.mkdir(parents=True, exist_ok=True)
    drawn = 0
    for builder in builders:
        for split in (split for split in builder.index if split != UNLABELLED):
            items = datasets.items_of(builder, split)
            for item in items[:: max(1, len(items) // _PER_SPLIT)][:_PER_SPLIT]:
                example = item.read()
                labels = Prediction((example.image.height, example.image.width), {"labels": example.density})
                drawn += 1
                name = f"{drawn:02}-{split}-{PurePosixPath(item.name).stem[:50]}{Drawing.SAMPLE}"
                draw_heatmap(example.image, labels, points_xy=example.points_xy).save(folder / name)
    return drawn
