"""Connects to the other hosts: those that the flags name, or those of Open MPI, Slurm or a TPU pod."""

import contextlib
import importlib.util
import os
from typing import Any

import jax

from tfds_builders.common.errors import InputError

# The others give up this long after a host has died.
_HEARTBEAT_SECONDS = 60
BY_HAND = "give --coordinator, --hosts and --host"


def connect(coordinator: str | None = None, hosts: int | None = None, host: int | None = None) -> None:
    """Does nothing for a single process. Call it before anything else touches JAX."""
    if coordinator is None and hosts is None and host is None:
        if launcher := detect_launcher():
            _initialize(cluster_detection_method=launcher)
        return
    if coordinator is None or hosts is None or host is None:
        raise InputError("Give --coordinator, --hosts and --host together, or none of them.")
    if not coordinator.rpartition(":")[2].isdigit() or ":" not in coordinator:
        raise InputError(f"--coordinator must be ADDRESS:PORT of host 0, not {coordinator!r}.")
    if not 0 <= host < hosts:
        raise InputError(f"--host counts from 0, so it must be under --hosts={hosts}, not {host}.")
    _initialize(
        coordinator_address=coordinator,
        num_processes=hosts,
        process_id=host,
        cluster_detection_method="deactivate",
        # JAX would otherwise listen on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
    )


def _initialize(**settings: Any) -> None:
    # JAX's own handler would swallow SIGTERM. The training loop has one that serves a single host too.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(**settings, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)


def detect_launcher() -> str | None:
    """JAX's name for whatever started several processes. Its own detection would open a port even for one."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return _open_mpi() if int(os.environ["OMPI_COMM_WORLD_SIZE"]) > 1 else None
    # SLURM_NTASKS would count the whole allocation's tasks, in a batch script or a shell that srun did not start too.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return "slurm"
    return _tpu_pod() if importlib.util.find_spec("libtpu") else None


def _open_mpi() -> str:
    if "OMPI_MCA_orte_hnp_uri" in os.environ:  # Only up to version 4 do its variables hold an address.
        return "ompi"
    if not importlib.util.find_spec("mpi4py"):
        raise InputError(f"Under Open MPI 5 the hosts meet through mpi4py. Run `pip install mpi4py`, or {BY_HAND}.")
    return "mpi4py"


def _tpu_pod() -> str | None:
    # These are private to JAX. If they move, a single TPU host still trains, and a pod is told to connect by hand.
    with contextlib.suppress(ImportError):
        from jax._src.clusters import GceTpuCluster, GkeTpuCluster

        for cluster in (GkeTpuCluster, GceTpuCluster):
            if cluster.is_env_present():
                return cluster.name if cluster.get_process_count() > 1 else None
    return None
