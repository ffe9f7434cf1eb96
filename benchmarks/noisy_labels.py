"""Short paired runs with and without cross-head supervision: python -m benchmarks.noisy_labels --source=DIR

Each pair shares its seed, and so its starting weights and crops. Training labels are as they are, or have a fifth of
their points damaged. Every run is scored once, at its end, on undamaged validation images.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np

from chs_jax.allocator import keep_freed_memory
from chs_jax.config.datasets import prepared_builders
from chs_jax.config.loading import load_config
from chs_jax.data import datasets
from chs_jax.training.loop import train
from tfds_builders.density import Points


def damaged(points_xy: Points, rng: np.random.Generator) -> Points:
    """Deletes a tenth of the points, and moves another tenth by 16 to 32 px."""
    fate, angle = rng.random(len(points_xy)), rng.uniform(0, 2 * np.pi, len(points_xy))
    offsets = rng.uniform(16, 32, (len(points_xy), 1)) * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return (points_xy + offsets * (fate < 0.2)[:, None])[fate >= 0.1]


def write_folder(folder: Path, splits: dict[str, list[datasets.Item]], *, noisy: bool) -> None:
    rng = np.random.default_rng(0)
    for split in ("train", "validation"):
        (folder / split).mkdir(parents=True)
        for number, item in enumerate(splits[split]):
            record = item.records[item.position]
            (folder / split / f"{number}.jpg").write_bytes(record["image"])
            points_xy = damaged(record["points"], rng) if noisy and split == "train" else record["points"]
            np.savetxt(folder / split / f"{number}.txt", points_xy, "%.2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, help="ShanghaiTech")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=2)
    flags = parser.parse_args()
    keep_freed_memory()
    splits = datasets.splits(prepared_builders(load_config("sha", {"data.source": flags.source}).data))
    with tempfile.TemporaryDirectory() as scratch:
        for labels in ("clean", "noisy"):
            write_folder(Path(scratch, labels), splits, noisy=labels == "noisy")
        for seed, labels, ratio in itertools.product(range(flags.seeds), ("clean", "noisy"), (0, 0.1)):
            settings = {"data.datasets": "custom_crowd", "data.source": Path(scratch, labels), "data.cache": scratch}
            settings |= {"seed": seed, "epochs": flags.epochs, "eval_from_epoch": flags.epochs}
            settings |= {"loss.max_noise_ratio": ratio, "loss.max_blend": 1, "optimizer.warmup_epochs": 1}
            config = load_config("compact", {key: str(value) for key, value in settings.items()})
            results = train(config, Path(scratch, f"{seed}-{labels}-{ratio}"))
            print(f"seed {seed}, {labels} labels, max noise ratio {ratio}: MAE {results['mae']:.1f}", flush=True)


if __name__ == "__main__":
    main()
