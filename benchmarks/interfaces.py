"""Times what users call, through the command and through Python: python -m benchmarks.interfaces --source=DIR"""

import argparse
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

import chs_jax
from benchmarks.memory import labelled_folder
from benchmarks.survival import MAIN
from chs_jax.allocator import keep_freed_memory
from chs_jax.data import datasets
from chs_jax.data.augment import Augmentation
from chs_jax.data.batch import Batch
from chs_jax.data.mixture import Mixture
from chs_jax.data.pipeline import training_batches
from chs_jax.evaluation.scores import score_images
from chs_jax.predict import video
from chs_jax.predict.video_drawings import VideoWriter

_FRAMES = 50


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*arguments: object, compiled: Path) -> float:
    """`compiled` is the compilation cache, which starts empty."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(compiled)}
    words = [sys.executable, str(MAIN), *map(str, arguments)]
    return seconds(lambda: subprocess.run(words, env=environment, check=True, capture_output=True))


def resized_copy(photo: Path, size_wh: tuple[int, int], folder: Path) -> Path:
    Image.open(photo).resize(size_wh).save(path := folder / f"{size_wh[0]}x{size_wh[1]}.jpg")
    return path


def still_clip(picture: Image.Image, frames: int, folder: Path) -> Path:
    with VideoWriter(path := folder / f"{picture.height}p.mp4") as writer:
        for frame in range(frames):
            writer.write(picture, frame / 25)
    return path


def time_pictures(photo: Path, model: str, scratch: Path) -> None:
    print(f"chs --help: {command('--help', compiled=scratch):.2f} s")
    counter = chs_jax.load(model)
    for size_wh in [(640, 480), (1024, 768), (4032, 3024)]:
        path = resized_copy(photo, size_wh, scratch)
        first, again = (command("predict", path, "--model", model, compiled=scratch / path.stem) for _ in range(2))
        counter.predict(path)
        warm = seconds(functools.partial(counter.predict, path))
        print(f"{size_wh[0]}x{size_wh[1]}: command {first:.1f} s at first, {again:.1f} s again; Python {warm:.2f} s")


def time_videos(photo: Path, model: str, scratch: Path) -> None:
    counter = chs_jax.load(model)
    for size_wh in [(1280, 720), (1920, 1080)]:
        picture = Image.open(photo).resize(size_wh)
        clip = still_clip(picture, _FRAMES, scratch)
        counter.predict(picture)
        counts = counter.predict_many(frame.picture for frame in video.read_frames(clip))
        in_python = seconds(functools.partial(list, counts))
        predict = functools.partial(command, "predict", clip, "--model", model, compiled=scratch / "video")
        predict("--interval=10")  # It fills the compilation cache.
        plain, drawn = predict(), predict(f"--heatmaps={scratch / 'maps'}")
        print(
            f"{_FRAMES} frames of {size_wh[1]}p: command {plain:.1f} s, {drawn:.1f} s with the overlay; "
            f"Python {in_python:.1f} s"
        )


def time_folders(source: Path, model: str, count: int, scratch: Path) -> None:
    rule = chs_jax.load(model).model.resize_rule
    for part, title in [("A", "mixed sizes"), ("B", "one size")]:
        photos = sorted(source.glob(f"part_{part}*/test_data/images/*.jpg"))[:count]
        sizes = [rule.size_for(Image.open(photo).size) for photo in photos]
        whole = command("predict", *photos, "--model", model, compiled=scratch / part)
        megapixels = sum(width * height for width, height in sizes) / 1e6
        print(f"{len(photos)} photos of {title}: {whole:.1f} s, {whole / megapixels:.3f} s a megapixel from cold")


def time_data(source: Path, model: str, scratch: Path) -> None:
    where = ("--config=sha", f"--config.data.source={source}", f"--config.data.cache={scratch / 'by-command'}")
    prepare = functools.partial(datasets.prepare, "shanghaitech/part_a", source=str(source), cache=str(scratch))
    print(
        f"prepare Part A: command {command('prepare', *where, compiled=scratch):.1f} s; Python {seconds(prepare):.1f} s"
    )
    whole = command("evaluate", *where, "--model", model, compiled=scratch / "evaluate")
    scores = score_images(chs_jax.load(model), prepare().splits["test"])
    print(
        f"evaluate Part A, with its compilations: command {whole:.1f} s; Python {seconds(lambda: list(scores)):.1f} s"
    )


def crops_a_second(batches: Iterator[Batch], steps: int) -> float:
    return 8 * steps / seconds(lambda: sum(1 for _ in itertools.islice(batches, steps)))


def time_pipeline(source: Path, scratch: Path) -> None:
    large = labelled_folder(scratch / "large", 12, (6000, 4000), 12_000)
    prepared = {
        "Part A": datasets.prepare("shanghaitech/part_a", source=str(source)),
        "6000x4000": datasets.prepare("custom_crowd", source=str(large), cache=str(scratch)),
    }
    cores = sorted(os.sched_getaffinity(0))
    for (title, dataset), used in itertools.product(prepared.items(), sorted({1, len(cores)})):
        os.sched_setaffinity(0, cores[:used])  # The pipeline's threads inherit this.
        items = dataset.splits["train"]
        batches = training_batches(Mixture(items), Augmentation(), stride=2, seed=0, batch_size=8)
        rates = [crops_a_second(batches, steps) for steps in (len(items) // 8 + 1, 100)]
        batches.close()
        print(
            f"pipeline, {title}, {used} core(s): {rates[0]:.0f} crops a second in the first epoch, then {rates[1]:.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="ShanghaiTech")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--photos", type=int, default=182, help="in each folder")
    parser.add_argument("--only", choices=["pictures", "videos", "folders", "data", "pipeline"])
    flags = parser.parse_args()
    keep_freed_memory()
    photo = next(flags.source.glob("part_B*/test_data/images/IMG_1.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        if flags.only in (None, "pictures"):
            time_pictures(photo, flags.model, Path(scratch))
        if flags.only in (None, "videos"):
            time_videos(photo, flags.model, Path(scratch))
        if flags.only in (None, "folders"):
            time_folders(flags.source, flags.model, flags.photos, Path(scratch))
        if flags.only in (None, "data"):
            time_data(flags.source, flags.model, Path(scratch))
        if flags.only in (None, "pipeline"):
            time_pipeline(flags.source, Path(scratch))


if __name__ == "__main__":
    main()
