"""Starts this process's devices: its own share of the GPUs, and never the CPU by accident."""

import contextlib
import ctypes
import importlib.util
import logging
import os
from collections.abc import Iterator, Sequence

import jax

from chs_jax.training import hosts
from chs_jax.training.launchers import BY_HAND
from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)
_USE_CPU = "To train on the CPU, set JAX_PLATFORMS=cpu."


def start_devices() -> None:
    """Every host calls this once it is connected, and before anything else touches JAX."""
    if hosts.count() > 1:
        # Only host 0 writes this cache. The hosts share the work of GPU autotuning, so if host 0 found a program
        # in the cache and skipped its share, the others would hang.
        jax.config.update("jax_enable_compilation_cache", False)
        _share_gpus()
    with _jax_warnings() as warnings:
        try:
            backend = jax.default_backend()
        except (RuntimeError, AssertionError) as error:  # JAX asserts when none of JAX_PLATFORMS is there.
            raise InputError(f"JAX could not start its devices: {_reasons([str(error), *warnings])}") from error
    if backend == "cpu" and not _cpu_was_chosen():
        _refuse_the_cpu_by_accident(warnings)
    for warning in warnings:
        log.warning("%s", warning)
    if jax.process_count() > hosts.count():
        raise InputError(
            f"These devices belong to {jax.process_count()} hosts, which were not found. Please {BY_HAND}."
        )
    if len(set(devices := hosts.gather(f"{jax.local_device_count()} x {backend}"))) > 1:
        raise InputError(f"Every host needs the same number and kind of devices, but they have {', '.join(devices)}.")


def _cpu_was_chosen() -> bool:
    platforms = jax.config.values["jax_platforms"] or os.environ.get("JAX_PLATFORM_NAME", "")
    return platforms.split(",")[0] == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _refuse_the_cpu_by_accident(warnings: list[str]) -> None:
    """A plain install may train on a workstation's CPU beside its GPU, but not in a job that was given devices."""
    if importlib.util.find_spec("libtpu"):
        raise InputError(f"The TPU runtime is installed, but did not start: {_why_not('tpu', warnings)}")
    if importlib.util.find_spec("jax_plugins"):
        raise InputError(
            "JAX's GPU plugin is installed, but did not start. The `gpu` extra needs NVIDIA's driver 580 and a GPU "
            f"newer than the V100; otherwise install `cuda12` in its place. The cause: {_why_not('gpu', warnings)}"
        )
    if any("TPU" in warning for warning in warnings):
        raise InputError(f"This machine has a TPU, but no runtime for it. Install the `tpu` extra. {_USE_CPU}")
    if (hosts.count() > 1 or "SLURM_JOB_ID" in os.environ) and visible_gpus():
        raise InputError(f"This job has a GPU, but JAX has no CUDA. Install the `gpu` or `cuda12` extra. {_USE_CPU}")


def _why_not(platform: str, warnings: list[str]) -> str:
    try:
        jax.devices(platform)
    except RuntimeError as error:
        warnings = [*warnings, str(error)]
    return _reasons(warnings)


def _reasons(messages: list[str]) -> str:
    return " ".join([*(f"{message.rstrip('. ')}." for message in messages if message), _USE_CPU])


@contextlib.contextmanager
def _jax_warnings() -> Iterator[list[str]]:
    """JAX only logs why a plugin failed."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(str(record.exc_info[1]) if record.exc_info else record.getMessage())

    logger, collector = logging.getLogger("jax"), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield messages
    finally:
        logger.removeHandler(collector)


def _share_gpus() -> None:
    """JAX would open the GPU at the local rank under a launcher, whatever is visible, and every GPU without one."""
    is_set = "JAX_LOCAL_DEVICE_IDS" in os.environ or _cpu_was_chosen()
    seen_by_host = hosts.gather(() if is_set else visible_gpus())
    if own := gpu_share(seen_by_host, hosts.index()):
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, own)))


def gpu_share(seen_by_host: Sequence[tuple[str, ...]], host: int) -> range:
    """Which of the GPUs that `host` sees it should open. Processes that see the same ones divide them evenly."""
    seen = seen_by_host[host]
    sharers = [other for other, theirs in enumerate(seen_by_host) if set(theirs) & set(seen)]
    if not seen:
        return range(0)
    if any(seen_by_host[other] != seen for other in sharers) or len(seen) < len(sharers):
        raise InputError(
            f"Hosts {', '.join(map(str, sharers))} cannot divide the GPUs that they see. Start at most one process for "
            "each GPU, and let those on a node see either the same GPUs or different ones."
        )
    each = len(seen) // len(sharers)
    if host == sharers[0] and (idle := len(seen) % len(sharers)):
        log.warning("%d GPUs do not divide among %d processes, so %d stay idle.", len(seen), len(sharers), idle)
    return range(sharers.index(host) * each, (sharers.index(host) + 1) * each)


def visible_gpus() -> tuple[str, ...]:
    """Their UUIDs in CUDA's order. The driver applies CUDA_VISIBLE_DEVICES and Slurm's cgroups, and opens no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    uuids = []
    for ordinal in range(count.value):
        # Version 2 tells the MIG instances of one GPU apart.
        if driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid_v2(uuid, device):
            raise InputError(f"NVIDIA's driver cannot identify GPU {ordinal}. Choose GPUs with JAX_LOCAL_DEVICE_IDS.")
        uuids.append(uuid.raw.hex())
    return tuple(uuids)
