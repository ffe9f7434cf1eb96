"""`chs serve` under 16 clients, beside `predict_many`: python -m benchmarks.serving PICTURE...

The two take turns. Every answer is compared with the library's count of the same picture.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import chs_jax
from chs_jax.allocator import keep_freed_memory

CHS = (sys.executable, str(Path(__file__).parents[1] / "main.py"))
_CLIENTS = 16


@contextlib.contextmanager
def serving(*flags: str) -> Iterator[tuple[str, int]]:
    """The address and the process number of a new server on loopback."""
    with subprocess.Popen([*CHS, "serve", "--port=0", *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(iter(server.stdout or ())).strip(), server.pid
        finally:
            server.terminate()


def resident_megabytes(process: int) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) // 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+", type=Path)
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--rounds", type=int, default=4)
    flags = parser.parse_args()
    keep_freed_memory()
    counter, pictures = chs_jax.load(flags.model), [path.read_bytes() for path in flags.pictures]

    def post(picture: bytes) -> float:
        with urllib.request.urlopen(f"{address}count", picture) as response:
            return json.load(response)["count"]

    with serving(f"--model={flags.model}") as (address, process), ThreadPoolExecutor(_CLIENTS) as clients:
        print("| Round | predict_many, pictures a second | The server | Ratio | Wrong answers | The server's MB |")
        for number in range(flags.rounds + 1):
            start = time.perf_counter()
            expected = [result.count for result in counter.predict_many(pictures)]
            middle = time.perf_counter()
            wrong = np.not_equal(list(clients.map(post, pictures)), expected).sum()
            library, server = len(pictures) / np.diff([start, middle, time.perf_counter()])
            rates = f"{library:.1f} | {server:.1f} | {server / library:.2f}"
            print(f"| {number or 'Warm-up'} | {rates} | {wrong} | {resident_megabytes(process)} |", flush=True)


if __name__ == "__main__":
    main()
