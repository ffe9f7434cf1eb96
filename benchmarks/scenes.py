"""Models on kinds of scene that they were not trained on: python -m benchmarks.scenes --source=DOWNLOADS MODEL...

The pictures are the test splits of the accurate recipe's data sets, and frames of SCUT-HEAD A's classrooms.
The second table changes ShanghaiTech's test photos in ways that leave the people as they are.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import chs_jax
from benchmarks.cameras import Frame, classrooms
from chs_jax.allocator import keep_freed_memory
from chs_jax.config.datasets import prepared_datasets
from chs_jax.data.prepared import PreparedImage
from chs_jax.weights.calibration import coverage

_FRAMES_OF_A_ROOM, _CHANGED_PHOTOS = 20, 20
_CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Enlarged to 4032 px": lambda photo: photo.resize(
        tuple(round(side * 4032 / max(photo.size)) for side in photo.size),  # type: ignore[arg-type]
        Image.Resampling.BICUBIC,
    ),
    "At a quarter of the brightness": lambda photo: photo.point(lambda value: value // 4),
}


class Labelled(NamedTuple):
    read: Callable[[], Image.Image]
    people: int


def _of_items(items: Sequence[PreparedImage]) -> list[Labelled]:
    return [Labelled(functools.partial(lambda item: item.read().picture(), item), item.count) for item in items]


def _of_frames(frames: Sequence[Frame]) -> list[Labelled]:
    return [Labelled(functools.partial(chs_jax.read_image, frame.path), len(frame.points_xy)) for frame in frames]


def _spread(pictures: Sequence[Labelled], number: int) -> list[Labelled]:
    return [pictures[index * len(pictures) // number] for index in range(number)]


def errors_in_words(counter: chs_jax.Counter, pictures: Sequence[Labelled]) -> str:
    counted = [result.count for result in counter.predict_many(picture.read() for picture in pictures)]
    labelled = [picture.people for picture in pictures]
    errors, share = np.abs(np.subtract(counted, labelled)), coverage(counter.model.calibration, counted, labelled)
    return f"{errors.mean():.2f} | {errors.max():.1f} | {'-' if share is None else f'{share:.0%}'}"


def mean_changes(counter: chs_jax.Counter, photos: Sequence[Labelled]) -> np.ndarray:
    """For each of `_CHANGES`, as a share of the unchanged photo's count."""
    originals = (photo.read() for photo in photos)
    versions = (own for photo in originals for own in (photo, *(change(photo) for change in _CHANGES.values())))
    counts = np.reshape([result.count for result in counter.predict_many(versions)], (len(photos), -1))
    return np.abs(counts[:, 1:] / counts[:, :1] - 1).mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, type=Path, help="the folder that holds all the downloads")
    parser.add_argument("--scut", required=True, type=Path, help="SCUT-HEAD's own folder")
    parser.add_argument("models", nargs="+")
    flags = parser.parse_args()
    keep_freed_memory()
    prepared = prepared_datasets(chs_jax.load_config("accurate", {"data.source": str(flags.source)}))
    test = {dataset.name.removesuffix("/default"): _of_items(dataset.splits.get("test", [])) for dataset in prepared}
    rooms = [_spread(_of_frames(room.later), _FRAMES_OF_A_ROOM) for room in classrooms(flags.scut).values()]
    scenes = {
        "Everyday, nobody": [photo for photo in test["coco_sample"] if not photo.people],
        "Flowers": test["flower_photos"],
        "Textures": test["textures"],
        "Everyday, 1 to 9 people": [photo for photo in test["coco_sample"] if photo.people],
        "A bus platform": test["beijing_brt"],
        "Classrooms": [frame for room in rooms for frame in room],
    }
    crowds = [photo for part in "ab" for photo in _spread(test[f"shanghaitech/part_{part}"], _CHANGED_PHOTOS)]
    for name in flags.models:
        counter = chs_jax.load(name)
        print(f"{name}\n| Scene | Pictures | MAE | Largest error | The range holds |")
        for scene, pictures in scenes.items():
            print(f"| {scene} | {len(pictures)} | {errors_in_words(counter, pictures)} |", flush=True)
        print("| Change | Mean change of the count |")
        for change, share in zip(_CHANGES, mean_changes(counter, crowds), strict=True):
            print(f"| {change} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
