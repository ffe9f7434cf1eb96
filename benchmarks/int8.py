"""How far int8 counts lie from float32 ones: python -m benchmarks.int8 --model=DIR PICTURE..."""

import argparse

import numpy as np

import chs_jax
from chs_jax.allocator import keep_freed_memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--model", default="bundled")
    flags = parser.parse_args()
    keep_freed_memory()
    exact, rounded = (
        np.array(
            [result.count for result in chs_jax.load(flags.model, precision=precision).predict_many(flags.pictures)]
        )
        for precision in ("float32", "int8")
    )
    gaps = np.abs(rounded / exact - 1)
    print(f"{len(gaps)} pictures: counts differ by {gaps.mean():.2%} on average, and by {gaps.max():.2%} at most")


if __name__ == "__main__":
    main()
