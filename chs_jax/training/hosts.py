"""Several hosts as one trainer. On a single machine nothing here opens a port or asks a service."""

import functools
import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import clusters
from jax.experimental import multihost_utils

from tfds_builders.errors import InputError

Value = TypeVar("Value")

# The others give up this long after a host has died.
_HEARTBEAT_SECONDS = 60


def join(coordinator: str | None = None, hosts: int | None = None, host: int | None = None) -> None:
    """Connects to the other hosts: those that the arguments name, or those of a TPU pod, Slurm or Open MPI."""
    # JAX's own handler would swallow SIGTERM. The training loop has one that serves a single host too.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator is None and hosts is None and host is None:
        if launcher := detect_launcher():
            jax.distributed.initialize(cluster_detection_method=launcher, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        return
    if coordinator is None or hosts is None or host is None:
        raise InputError("Give --coordinator, --hosts and --host together, or none of them.")
    if not coordinator.rpartition(":")[2].isdigit() or ":" not in coordinator:
        raise InputError(f"--coordinator must be ADDRESS:PORT of host 0, not {coordinator!r}.")
    if not 0 <= host < hosts:
        raise InputError(f"--host counts from 0, so it must be under --hosts={hosts}, not {host}.")
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        cluster_detection_method="deactivate",
        # JAX would otherwise listen on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )


def detect_launcher() -> str | None:
    """JAX's name for whatever started several processes. Its public entry point would open a port even for one."""
    for launcher in (clusters.OmpiCluster, clusters.SlurmCluster, clusters.GkeTpuCluster, clusters.GceTpuCluster):
        if launcher.is_env_present():
            return launcher.name if launcher.get_process_count() > 1 else None
    if int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1)) > 1:
        raise InputError("JAX cannot find the other hosts under this Open MPI. Give --coordinator, --hosts and --host.")
    return None


def is_leader() -> bool:
    """The leader alone writes to the workdir."""
    return jax.process_index() == 0


def gather(value: Value) -> list[Value]:
    """Every host's small Python value, on every host."""
    if jax.process_count() == 1:
        return [value]
    message = np.frombuffer(pickle.dumps(value), np.uint8)
    # A power of two, so that few shapes are compiled. Unpickling ignores the padding.
    size = 1 << int(multihost_utils.process_allgather(np.int32(message.size)).max()).bit_length()
    messages = multihost_utils.process_allgather(np.pad(message, (0, size - message.size)))
    return [pickle.loads(row.tobytes()) for row in messages]


def on_each(function: Callable[[], Value]) -> Value:
    """Runs `function` on every host. A user's error on one is raised on all, so that none waits for ever."""
    failure = None
    try:
        value = function()
    except (InputError, OSError) as error:
        failure = error
    for error_there in gather(failure):
        if error_there is not None:
            raise failure or error_there
    return value


def on_leader(function: Callable[[], Value]) -> Value:
    """Runs `function` on the leader, and gives every host its small result or its error."""
    value: Any = on_each(function if is_leader() else lambda: None)
    return gather(value)[0]


def from_leader(arrays: Value) -> Value:
    """The leader's tree of arrays, on every host."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def vote(wishes: tuple[bool, ...]) -> Callable[[], list[bool]]:
    """Finds out, without blocking, which wishes any host has. Call the result for the answer."""
    if jax.process_count() == 1:
        return lambda: list(wishes)
    tally = _any_device()(np.tile(np.array(wishes, np.int32), (jax.local_device_count(), 1)))
    return lambda: (first_replica_on_host(tally) > 0).tolist()


@functools.cache
def _any_device() -> Callable[[np.ndarray], jax.Array]:
    return jax.pmap(lambda wishes: jax.lax.pmax(wishes, "devices"), "devices")


def first_replica_on_host(tree: Any) -> Any:
    """Reads a replicated `pmap` result without giving the devices any more work."""
    shards = jax.device_get(jax.tree.map(lambda leaf: leaf.addressable_data(0), tree))
    return jax.tree.map(lambda shard, leaf: shard.reshape(leaf.shape[1:]), shards, tree)


def first_replica_copy(tree: Value) -> Value:
    """A copy on one device, which stays valid after the next step has consumed the original."""
    return _drop_device_axis(jax.tree.map(lambda leaf: leaf.addressable_data(0), tree))


@jax.jit
def _drop_device_axis(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], tree)
