"""How far the default's and int8's counts lie from float32's: python -m benchmarks.int8 --model=DIR PICTURE..."""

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
    counts = {}
    for precision in ("float32", "auto", "int8"):
        results = chs_jax.load(flags.model, precision=precision).predict_many(flags.pictures)
        counts[precision] = np.array([result.count for result in results])
    for precision in ("auto", "int8"):
        gaps = np.abs(counts[precision] / counts["float32"] - 1)
        print(f"{precision}, {len(gaps)} pictures: {gaps.mean():.2%} on average, and {gaps.max():.2%} at most")


if __name__ == "__main__":
    main()
