"""chs-jax beside its peers on whatever device is there: python -m benchmarks.speed

Each contender lives in a process of its own, and they take turns, so that a noisy neighbour slows all alike.
On a CPU, ONNX Runtime and OpenVINO take part if they are installed.
"""

import argparse
import contextlib
import importlib.util
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks import contenders
from benchmarks.contenders import PAPER, Job
from chs_jax.allocator import keep_freed_memory
from chs_jax.weights.locate import SHIPPED

_CONTENDERS = {
    "PyTorch": contenders.pytorch,
    "ONNX Runtime": contenders.onnx_runtime,
    "OpenVINO": contenders.openvino,
    "chs-jax": contenders.ours,
}
_RUNTIME_MODULES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
_work: contenders.Work


def _start(library: str, job: Job, style: str, on_cpu: bool) -> None:
    global _work
    if on_cpu and style != "as written":  # Tuned PyTorch gets the allocator setting that `chs` runs with.
        keep_freed_memory(training=job.kind == "train")
    _work = _CONTENDERS[library](job, style)
    _work()


def _time(at_least_seconds: float = 1.0) -> tuple[float, float]:
    """The seconds of one call, and its result."""
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < at_least_seconds:
        result = _work()
        calls += 1
    return (time.perf_counter() - start) / calls, result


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
    print(f"\n{job}", flush=True)
    laps = [{entry: process.submit(_time).result() for entry, process in processes.items()} for _ in range(rounds)]
    seconds = {entry: statistics.median(lap[entry][0] for lap in laps) for entry in processes}
    print(f"{'':<28}{'seconds':>9}{'peak GB':>9}{'x our time':>12}{'count':>9}")
    for entry, process in processes.items():
        peak, ratio = process.submit(_peak_gigabytes).result(), seconds[entry] / seconds["chs-jax", "auto"]
        # Where the weights are the same, so should the counts be.
        count = "" if job.name == PAPER else f"{laps[-1][entry][1]:.1f}"
        print(f"{', '.join(entry):<28}{seconds[entry]:>9.4f}{peak:>9.1f}{ratio:>12.2f}{count:>9}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=["train", "predict"], default=["train", "predict"])
    parser.add_argument(
        "--models", nargs="+", choices=[PAPER, *SHIPPED], default=[PAPER, *SHIPPED], help="to count with"
    )
    parser.add_argument("--stride", type=int, default=2, help="of the paper's network")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    flags = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The GPU is shared with PyTorch.
    with _process() as process:
        platform, description = process.submit(_device).result()
        offers_int8 = process.submit(_offers_int8).result()
    print(description)
    on_cpu = platform == "cpu"
    styles = ["as written", "tuned"] + ["compiled"] * (not flags.no_compile)
    training = [*(("PyTorch", style) for style in styles), ("chs-jax", "auto")]
    runtimes = [name for name, module in _RUNTIME_MODULES.items() if on_cpu and importlib.util.find_spec(module)]
    counting = training + [("chs-jax", "int8")] * offers_int8
    counting += [(runtime, style) for style in ("plain export", "chs export") for runtime in runtimes]
    jobs = {Job("train", PAPER, 2 if on_cpu else 8, (512, 512), flags.stride): training}
    jobs |= {Job("predict", name, stride=flags.stride): counting for name in flags.models}
    entries = {job: own for job, own in jobs.items() if job.kind in flags.jobs}
    for together in [{job: own} for job, own in entries.items()] if on_cpu else [entries]:
        with warmed_up(together, on_cpu=on_cpu) as processes:
            for job, own in processes.items():
                race(job, own, flags.rounds)


if __name__ == "__main__":
    main()
