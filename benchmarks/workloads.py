"""The shipped models beside their fastest peers on a CPU, on users' files: python -m benchmarks.workloads --source=DIR

Every contender has seen the files once before it is timed, so compiling and exporting are left out.
"""

import argparse
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.contenders import Job
from benchmarks.interfaces import resized_copy, still_clip
from benchmarks.speed import race, warmed_up
from chs_jax.weights.locate import SHIPPED

_CONTENDERS = [("PyTorch", "tuned"), ("OpenVINO", "plain export"), ("chs-jax", "auto")]
_MIXED_PHOTOS, _FRAMES = 4, 4


def workloads(source: Path, scratch: Path) -> list[tuple[Path, ...]]:
    """A camera's frame, a phone's photo, photos of mixed sizes, and 1080p video."""
    street = next(source.glob("part_B*/test_data/images/IMG_1.jpg"))
    return [
        (resized_copy(street, (640, 480), scratch),),
        (resized_copy(street, (4032, 3024), scratch),),
        tuple(sorted(source.glob("part_A*/test_data/images/*.jpg"))[:_MIXED_PHOTOS]),
        (still_clip(Image.open(street).resize((1920, 1080)), _FRAMES, scratch),),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, type=Path, help="ShanghaiTech")
    parser.add_argument("--models", nargs="+", choices=SHIPPED, default=SHIPPED)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        all_files = workloads(flags.source, Path(scratch))
        for job in (Job("predict", name, files=files) for name in flags.models for files in all_files):
            with warmed_up({job: _CONTENDERS}, on_cpu=True) as processes:
                race(job, processes[job], flags.rounds)


if __name__ == "__main__":
    main()
