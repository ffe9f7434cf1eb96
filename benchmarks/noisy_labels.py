"""Short paired runs with and without cross-head supervision: python -m benchmarks.noisy_labels --source=DIR

Each pair shares its seed, and so its starting weights and crops. Training labels are as they are, or have a fifth of
their points damaged. Every run is scored once, at its end, on undamaged validation images.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np

import chs_jax
from chs_jax.allocator import keep_freed_memory
from chs_jax.config.datasets import prepared_datasets
from chs_jax.config.loading import load_config
from chs_jax.data import datasets
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.scores import score_images, summarise
from chs_jax.training.loop import train
from tfds_builders.common.density import Points

_FOR_SHORT_RUNS = {
    "data.crop": 256,
    "batch_size": 8,
    "loss.pooled_sides": "64,128",
    "optimizer.freeze_statistics_at": 0.5,
}


def damaged(points_xy: Points, rng: np.random.Generator) -> Points:
    """Deletes a tenth of the points, and moves another tenth by 16 to 32 px."""
    fate, angle = rng.random(len(points_xy)), rng.uniform(0, 2 * np.pi, len(points_xy))
    offsets = rng.uniform(16, 32, (len(points_xy), 1)) * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return (points_xy + offsets * (fate < 0.2)[:, None])[fate >= 0.1]


def write_folder(folder: Path, items: list[PreparedImage], *, noisy: bool) -> None:
    """The trainer wants a validation split. One image will do, as only the last checkpoint is scored."""
    rng = np.random.default_rng(0)
    for number, item in enumerate(items):
        stem = folder / ("train" if number else "validation") / str(number)
        stem.parent.mkdir(parents=True, exist_ok=True)
        image = item.read()
        image.picture().save(stem.with_suffix(".png"), compress_level=1)
        np.savetxt(stem.with_suffix(".txt"), damaged(image.points_xy, rng) if noisy else image.points_xy, "%.2f")


def describe(workdir: Path, items: list[PreparedImage]) -> str:
    by_part = itertools.groupby(score_images(chs_jax.load(workdir), items), lambda score: score.item.dataset)
    return ", ".join(f"{part} MAE {summarise(list(scores))['mae']:.1f}" for part, scores in by_part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, help="ShanghaiTech")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=2)
    flags = parser.parse_args()
    keep_freed_memory(training=True)
    splits = datasets.splits(prepared_datasets(load_config("compact", {"data.source": flags.source})))
    with tempfile.TemporaryDirectory() as scratch:
        for labels in ("clean", "noisy"):
            write_folder(Path(scratch, labels), splits["train"], noisy=labels == "noisy")
        for seed, labels, ratio in itertools.product(range(flags.seeds), ("clean", "noisy"), (0, 0.1)):
            settings = {"data.datasets": "custom_crowd", "data.source": Path(scratch, labels), "data.cache": scratch}
            settings |= {"seed": seed, "epochs": flags.epochs, "eval_from_epoch": flags.epochs}
            settings |= {"loss.max_noise_ratio": ratio, **_FOR_SHORT_RUNS}
            workdir = Path(scratch, f"{seed}-{labels}-{ratio}")
            train(load_config("compact", {key: str(value) for key, value in settings.items()}), workdir)
            scores = describe(workdir, splits["validation"])
            print(f"seed {seed}, {labels} labels, max noise ratio {ratio}: {scores}", flush=True)


if __name__ == "__main__":
    main()
