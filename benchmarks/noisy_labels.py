"""Paired runs with and without cross-head supervision: python -m benchmarks.noisy_labels --source=ShanghaiTech

The heads of the accurate recipe train with the paper's loss alone, on so few fixed crops of Part A that they can learn
them by heart. Each pair shares its seed, and so its starting weights and the crops' order. The labels are as they are,
or have a fifth of their points damaged. Each run's last checkpoint is scored on the other images of the training split.
"""

import argparse
import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import chs_jax
from chs_jax.allocator import keep_freed_memory
from chs_jax.config.datasets import prepared_datasets
from chs_jax.data.batch import Batch
from chs_jax.data.pipeline import training_batches
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.metrics import grid_error, mean_interval
from chs_jax.model.network import CHSNet, normalise
from chs_jax.predict.tiles import Maps, Pixels, Tiling
from chs_jax.training.plan import plan_run
from chs_jax.weights.folder import Model
from chs_jax.weights.locate import open_model
from tfds_builders.common.density import Points

_TRAINING_IMAGES = 100
_LABELS, _NOISE_RATIOS = ("as they are", "damaged"), (0, 0.1)
_SETTINGS = {
    "data.datasets": "custom_crowd",
    "data.weights": 3,
    # The crops' places then do not depend on the labels.
    "data.person_probability": 0,
    "model.feature_dropout": 0,
    "loss.squared_weight": 1,
    "loss.pooled_weight": 0,
    "optimizer.warmup_epochs": 1,
    "optimizer.average_decay": 0.98,
    "optimizer.freeze_statistics_at": 1,
    "batch_size": 10,
    "select_on": "none",
}


def damaged(points_xy: Points, rng: np.random.Generator) -> Points:
    """Deletes a tenth of the points, and moves another tenth by 16 to 32 px."""
    fate, angle = rng.random(len(points_xy)), rng.uniform(0, 2 * np.pi, len(points_xy))
    offsets = rng.uniform(16, 32, (len(points_xy), 1)) * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return (points_xy + offsets * (fate < 0.2)[:, None])[fate >= 0.1]


def write_folder(folder: Path, items: Sequence[PreparedImage], *, noisy: bool) -> None:
    """The trainer wants something to score. The first image will do."""
    rng = np.random.default_rng(0)
    for number, item in enumerate(items):
        stem = folder / ("train" if number else "test") / str(number)
        stem.parent.mkdir(parents=True, exist_ok=True)
        image = item.read()
        image.picture().save(stem.with_suffix(".png"), compress_level=1)
        np.savetxt(stem.with_suffix(".txt"), damaged(image.points_xy, rng) if noisy else image.points_xy, "%.2f")


def training_crops(config: ConfigDict) -> Batch:
    """All of them, in the same order whatever their labels."""
    run = plan_run(config)
    sizes: Any = {"stride": run.step.network.stride, "batch_size": run.mixture.turns}
    batches = training_batches(run.mixture, run.augmentation, seed=0, features=run.feature_maker(), **sizes)
    with contextlib.closing(batches):
        return next(batches)


def unexplained_shares(model: Model, crops: Mapping[str, Batch]) -> list[float]:
    """The squared error on the training crops against each set of labels, as a share of those labels' own squares."""
    features = next(iter(crops.values())).inputs.astype(np.float32)
    maps: Any = model.network.apply(model.variables, features, method=CHSNet.decode)
    people = np.mean(list(maps.values()), axis=0) / model.density_scale
    return [np.square(people - own.people).sum() / np.square(own.people).sum() for own in crops.values()]


def errors_by_image(models: Mapping[str, Model], items: Sequence[PreparedImage]) -> Iterator[dict[str, list[float]]]:
    """Each model's absolute error of the count, and its GAME(3). The encoder runs once for all of them."""
    first = next(iter(models.values())).with_encoder()
    network = chs_jax.for_this_device(first.network, "auto", inference=True)
    frozen = jax.device_put(network.arithmetic.prepared(first.frozen))
    heads = jax.device_put({name: model.variables for name, model in models.items()})
    encode = jax.jit(lambda variables, tile: network.apply(variables, normalise(tile)[None], method=CHSNet.encode))
    decode: Any = jax.jit(lambda variables, features: network.apply(variables, features, method=CHSNet.decode))

    def run_tile(tile: Pixels) -> Maps:
        features = encode(frozen, tile)
        return {name: np.mean(list(decode(own, features).values()), axis=(0, 1)) for name, own in heads.items()}

    for item in items:
        image = item.read()
        maps = Tiling.of(network, image.pixels.shape[:2]).run(lambda tiles: map(run_tile, tiles), image.pixels)
        yield {
            name: [grid_error(cells / first.density_scale, image.points_xy / image.size_wh, level) for level in (0, 3)]
            for name, cells in maps.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, help="ShanghaiTech")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    keep_freed_memory(training=True)
    (part_a,) = prepared_datasets(chs_jax.load_config("sha", {"data.source": flags.source, "data.sigma": "8"}))
    items = [part_a.splits["train"][index] for index in np.random.default_rng(0).permutation(300)]
    seeds, models, crops = range(flags.seeds), {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for labels in _LABELS:
            write_folder(Path(scratch, labels), items[: 1 + _TRAINING_IMAGES], noisy=labels == "damaged")
        for seed, ratio, labels in itertools.product(seeds, _NOISE_RATIOS, _LABELS):
            name, places = f"{labels} {ratio} {seed}", {"data.source": Path(scratch, labels), "data.cache": scratch}
            length = {"epochs": flags.epochs, "optimizer.cosine_epochs": flags.epochs}
            settings = _SETTINGS | places | length | {"seed": seed, "loss.max_noise_ratio": ratio}
            config = chs_jax.load_config("accurate", {key: str(value) for key, value in settings.items()})
            chs_jax.train(config, Path(scratch, name))
            models[name] = open_model(Path(scratch, name))
            if labels not in crops:
                crops[labels] = training_crops(config)
    print(f"| Labels, ratio and seed | Training error against the labels {' | '.join(crops)} |")
    for name, model in sorted(models.items()):
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in unexplained_shares(model, crops))} |", flush=True)
    errors = list(errors_by_image(models, items[1 + _TRAINING_IMAGES :]))
    print("| Labels | Error | Without, by seed | With | With minus without (95% interval) |")
    for labels, (column, measure) in itertools.product(_LABELS, enumerate(("MAE", "GAME(3)"))):
        without, with_it = (
            np.array([[image[f"{labels} {ratio} {seed}"][column] for seed in seeds] for image in errors])
            for ratio in _NOISE_RATIOS
        )
        by_seed = (", ".join(f"{error:.1f}" for error in own.mean(axis=0)) for own in (without, with_it))
        changes = (with_it - without).mean(axis=1)
        low, high = mean_interval(changes) or (np.nan, np.nan)
        print(f"| {labels} | {measure} | {' | '.join(by_seed)} | {changes.mean():+.1f} ({low:+.1f} to {high:+.1f}) |")


if __name__ == "__main__":
    main()
