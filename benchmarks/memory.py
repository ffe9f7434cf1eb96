"""Peak memory and time of the jobs that could grow without bound: python -m benchmarks.memory JOB"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.survival import MAIN, start
from tfds_builders.generated_crowds.scenes import draw_scene, scatter_people


def measure(title: str, *arguments: object) -> None:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, str(MAIN), *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{title} failed")
    print(f"{title}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


def labelled_folder(folder: Path, images: int, size_wh: tuple[int, int], people: int) -> Path:
    """One drawn scene under many names. Nothing in a prepare is shared between images."""
    rng = np.random.default_rng(0)
    points_xy = scatter_people(rng, size_wh, people)
    folder.mkdir()
    draw_scene(rng, size_wh, points_xy).save(folder / "0.jpg", quality=92)
    np.savetxt(folder / "0.txt", points_xy, "%.1f")
    for number in range(1, images):
        for suffix in (".jpg", ".txt"):
            (folder / f"{number}{suffix}").hardlink_to(folder / f"0{suffix}")
    return folder


def prepare(folder: Path) -> None:
    for size_wh, people, numbers in [((6000, 4000), 12_000, (10, 40)), ((1024, 768), 500, (300, 3000))]:
        for images in numbers:
            source = labelled_folder(folder / f"{people}-{images}", images, size_wh, people)
            title = f"prepare {images} images of {size_wh[0]}x{size_wh[1]} with {people} people"
            measure(title, "prepare", "--config=custom", "--config.data.source", source, "--config.data.cache", folder)


def train(folder: Path) -> None:
    """Follows the resident memory through a run of ten times the demo's length."""
    process, gigabytes = start(["--config=demo", "--config.epochs=400"], folder), []
    while process.poll() is None:
        if (folder / "checkpoints").exists() and not (folder / "model").exists():
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            gigabytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e9)
        time.sleep(0.5)
    print("GB in each tenth of the run:", *(f"{tenth.max():.2f}" for tenth in np.array_split(gigabytes, 10)))


def predict(folder: Path, model: str) -> None:
    photo = labelled_folder(folder / "photo", 1, (8000, 6000), 5000) / "0.jpg"
    measure("predict 48 megapixels", "predict", photo, "--model", model, "--heatmaps", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["prepare", "train", "predict"])
    parser.add_argument("--model", default="bundled", help="for predict")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"prepare": prepare, "train": train, "predict": lambda path: predict(path, flags.model)}[flags.job](
            Path(folder)
        )


if __name__ == "__main__":
    main()
