"""Runs the README's fine-tuning command on public cameras: python -m benchmarks.fine_tuning --brt=DIR --scut=DIR ...

Each run labels a seeded sample of a camera's earlier frames. It is scored on later frames, and on ShanghaiTech B's test
images, to see what it has forgotten. Flags of the form --config.KEY=VALUE go to the trainer.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import chs_jax
from benchmarks import cameras
from benchmarks.survival import MAIN
from chs_jax.data import datasets
from chs_jax.data.prepared import PreparedImage
from chs_jax.evaluation.scores import ImageScore, score_images
from chs_jax.training.verdict import mean_errors

_SCORED_IMAGES = 60


def fine_tune(folder: Path, workdir: Path, flags: list[str]) -> tuple[float, str]:
    """The seconds that the command takes, and its verdict."""
    command = [sys.executable, str(MAIN), "--config=custom", f"--config.data.source={folder}"]
    start = time.perf_counter()
    printed = subprocess.run([*command, f"--workdir={workdir}", *flags], capture_output=True, text=True, check=False)
    if printed.returncode:
        sys.exit(printed.stderr)
    return time.perf_counter() - start, json.loads(printed.stdout)["verdict"]


def scores_of(model: Path | str, items: list[PreparedImage]) -> list[ImageScore]:
    return list(score_images(chs_jax.load(model), items))


def mae(scores: list[ImageScore]) -> str:
    return f"{mean_errors(scores)[0]:.2f}"


def print_verdict_rates(pairs: list[tuple[list[ImageScore], list[ImageScore]]]) -> None:
    """Each pair is a worse and a better model's scores. How often would a few of the images call either one better?"""
    print("\n| Held-out images | By the counts alone: the better model, the worse | With the regions too |")
    rng = random.Random(0)
    for images in (1, 3, 6, 30):
        changes = []
        for worse, better in pairs * 200:
            drawn = rng.sample(range(len(worse)), images)
            changes.append(
                mean_errors([better[index] for index in drawn]) - mean_errors([worse[index] for index in drawn])
            )
        signs = np.sign(changes)
        rates = [(signs[:, :measures] == sign).all(axis=1).mean() for measures in (1, 2) for sign in (-1, 1)]
        print("| {} | {:.0%}, {:.1%} | {:.0%}, {:.1%} |".format(images, *rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--brt", type=Path, required=True, help="Beijing-BRT")
    parser.add_argument("--scut", type=Path, required=True, help="SCUT-HEAD, with JPEGImages and Annotations")
    parser.add_argument("--source", required=True, help="ShanghaiTech")
    parser.add_argument("--model", default="bundled", help="to start from")
    parser.add_argument("--cameras", nargs="+", default=["platform-2", "room-401", "room-403"])
    parser.add_argument("--frames", nargs="+", type=int, default=[6, 30, 300])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    flags, overrides = parser.parse_known_args()
    overrides.append(f"--config.init_from={flags.model}")
    known = cameras.bus_platforms(flags.brt) | cameras.classrooms(flags.scut)
    part_b = datasets.prepare("shanghaitech/part_b", source=flags.source).splits["test"][:_SCORED_IMAGES]
    print(f"Part B before: {mae(scores_of(flags.model, part_b))}\n")
    print("| Camera | Frames | Seed | Before | After | Seconds | Part B after | Verdict |")
    pairs = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in flags.cameras:
            camera = known[name]
            later = cameras.write_folder(
                random.Random(0).sample(camera.later, _SCORED_IMAGES), Path(scratch, name, "later")
            )
            dataset = datasets.prepare("custom_crowd", source=str(later), cache=scratch)
            scored = [item for items in dataset.splits.values() for item in items]
            before = scores_of(flags.model, scored)
            for frames, seed in itertools.product(flags.frames, flags.seeds):
                place = Path(scratch, name, f"{frames}-{seed}")
                labelled = random.Random(seed).sample(camera.earlier, min(frames, len(camera.earlier)))
                folder = cameras.write_folder(labelled, place / "labelled")
                seconds, verdict = fine_tune(
                    folder, place / "run", [f"--config.seed={seed}", f"--config.data.cache={scratch}", *overrides]
                )
                after, on_part_b = (scores_of(place / "run", items) for items in (scored, part_b))
                cells = [name, len(labelled), seed, mae(before), mae(after), f"{seconds:.0f}", mae(on_part_b)]
                called = next((word for word in ("WORSE", "UNCLEAR") if word in verdict), "better")
                print("|", " | ".join(map(str, [*cells, called.lower()])), "|", flush=True)
                pairs.append((before, after) if mean_errors(after)[0] < mean_errors(before)[0] else (after, before))
    print_verdict_rates(pairs)


if __name__ == "__main__":
    main()
