"""chs-jax beside PyTorch on whatever device is there: python -m benchmarks.speed

Each contender lives in a process of its own, and they take turns, so that a noisy neighbour slows all alike.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks import contenders
from benchmarks.contenders import Job
from chs_jax.allocator import keep_freed_memory

_CONTENDERS = {"PyTorch": contenders.pytorch, "chs-jax": contenders.ours, "bundled": contenders.bundled}
_work: contenders.Work


def _start(library: str, job: Job, style: str, on_cpu: bool) -> None:
    global _work
    if on_cpu and style != "as written":  # Tuned PyTorch gets the allocator setting that `chs` runs with.
        keep_freed_memory(training=job.kind == "train")
    _work = _CONTENDERS[library](job, style)
    _work()


def _time(at_least_seconds: float = 1.0) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < at_least_seconds:
        _work()
        calls += 1
    return (time.perf_counter() - start) / calls


def _peak_gigabytes() -> float:
    """Of the accelerator if there is one, and otherwise of the process."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    if (jax := sys.modules.get("jax")) and (stats := jax.local_devices()[0].memory_stats()):
        return stats["peak_bytes_in_use"] / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _offers_int8() -> bool:
    import chs_jax

    with contextlib.suppress(chs_jax.InputError):
        return bool(chs_jax.for_this_device(chs_jax.CHSNet(), "int8"))
    return False


def _device() -> tuple[str, str]:
    import jax

    return jax.default_backend(), f"{jax.local_devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}"


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


Processes = dict[tuple[str, str], ProcessPoolExecutor]


@contextlib.contextmanager
def warmed_up(entries: dict[Job, list[tuple[str, str]]], *, on_cpu: bool) -> Iterator[dict[Job, Processes]]:
    """On an accelerator all compile at once. On a CPU they would only share the cores and add up their memory."""
    with contextlib.ExitStack() as stack:
        processes = {job: {entry: stack.enter_context(_process()) for entry in own} for job, own in entries.items()}
        starts = (
            process.submit(_start, library, job, style, on_cpu)
            for job, own in processes.items()
            for (library, style), process in own.items()
        )
        for start in starts if on_cpu else list(starts):
            start.result()
        yield processes


def race(job: Job, processes: Processes, rounds: int) -> None:
    print(f"\n{job.kind}: {job.batch} x {job.size_hw[0]}x{job.size_hw[1]}, stride {job.stride}", flush=True)
    laps = [{entry: process.submit(_time).result() for entry, process in processes.items()} for _ in range(rounds)]
    peaks = {entry: process.submit(_peak_gigabytes).result() for entry, process in processes.items()}
    seconds = {entry: statistics.median(lap[entry] for lap in laps) for entry in processes}
    written = seconds["PyTorch", "as written"]
    tuned = min(own for (library, _), own in seconds.items() if library == "PyTorch")
    print(f"{'':<22}{'seconds':>9}{'peak GB':>9}{'vs as written':>15}{'vs tuned':>10}")
    for entry, own in seconds.items():
        ratios = f"{written / own:>14.2f}x{tuned / own:>9.2f}x"
        if entry[0] == "bundled":  # A smaller network, so not the same work.
            ratios = f"  {seconds['chs-jax', entry[1]] / own:.1f}x as fast as the full network"
        print(f"{', '.join(entry):<22}{own:>9.4f}{peaks[entry]:>9.1f}{ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=["train", "predict"], default=["train", "predict"])
    parser.add_argument("--stride", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    flags = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The GPU is shared with PyTorch.
    with _process() as process:
        platform, description = process.submit(_device).result()
        offers_int8 = process.submit(_offers_int8).result()
    print(description)
    on_cpu = platform == "cpu"
    peers = [("PyTorch", style) for style in ["as written", "bfloat16", "compiled"][: 2 if flags.no_compile else 3]]
    jobs = {
        "train": Job("train", 2 if on_cpu else 8, (512, 512), flags.stride),
        "predict": Job("predict", 1, (768, 1024), flags.stride),
    }
    entries = {}
    for kind in flags.jobs:
        precisions = ["float32" if on_cpu else "bfloat16"] + ["int8"] * (offers_int8 and kind == "predict")
        ours = [("chs-jax", precision) for precision in precisions] + [("bundled", precisions[0])] * (kind == "predict")
        entries[jobs[kind]] = peers + ours
    for together in [{job: own} for job, own in entries.items()] if on_cpu else [entries]:
        with warmed_up(together, on_cpu=on_cpu) as processes:
            for job, own in processes.items():
                race(job, own, flags.rounds)


if __name__ == "__main__":
    main()
