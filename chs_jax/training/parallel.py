"""Data parallelism: every device holds the whole state, and takes its share of each batch."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from chs_jax.data.batch import Batch
from chs_jax.learning.step import AXIS, Constants, Metrics, StepSettings, TrainState, train_step

REPLICATED, SPLIT = PartitionSpec(), PartitionSpec(AXIS)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed[Tree]:
    """A tree whose float32 vectors and scalars are joined into one.

    The host's time to launch a step grows with arrays times devices. Two thirds of a state's arrays are vectors.
    Joining the kernels too would make the devices copy them.
    """

    joined: Float[Array, " numbers"]
    separate: list[Array]
    # The shape of each leaf that is in `joined`, and None for each of the others.
    shapes: tuple[tuple[int, ...] | None, ...] = dataclasses.field(metadata={"static": True})
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Tree) -> Packed[Tree]:
        leaves, structure = jax.tree.flatten(tree)

        def is_joined(leaf: Array) -> bool:
            return leaf.dtype == jnp.float32 and leaf.ndim <= 1

        joined = jnp.concatenate([leaf.ravel() for leaf in leaves if is_joined(leaf)])
        shapes = tuple(leaf.shape if is_joined(leaf) else None for leaf in leaves)
        return cls(joined, [leaf for leaf in leaves if not is_joined(leaf)], shapes, structure)

    def unpack(self) -> Tree:
        leaves, separate, start = [], iter(self.separate), 0
        for shape in self.shapes:
            if shape is None:
                leaves.append(next(separate))
            else:
                leaves.append(self.joined[start : start + math.prod(shape)].reshape(shape))
                start += math.prod(shape)
        return jax.tree.unflatten(self.structure, leaves)

    def on_host(self) -> Tree:
        """The tree as NumPy arrays, read from this host's first device."""
        return jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), self).unpack()

    def copy_on_device(self) -> Tree:
        """The tree on this host's first device. It stays valid after the next step has consumed the original."""
        return _unpacked_copy(jax.tree.map(lambda leaf: leaf.addressable_data(0), self))


@jax.jit
def _unpacked_copy[Tree](packed: Packed[Tree]) -> Tree:
    return jax.tree.map(jnp.copy, packed.unpack())


def mesh_of(devices: Sequence[Any] | None = None) -> Mesh:
    """By default, of all hosts' devices."""
    return Mesh(np.array(jax.devices() if devices is None else devices), (AXIS,))


def _place[Tree](tree: Tree, mesh: Mesh, spec: PartitionSpec) -> Tree:
    """Joins each host's part into arrays that span the hosts."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)


def replicate(state: TrainState, mesh: Mesh) -> Packed[TrainState]:
    """Every host gives the same state."""
    return _place(jax.jit(Packed.of)(state), mesh, REPLICATED)


def on_every_device(constants: Constants, mesh: Mesh) -> Constants:
    return _place(constants, mesh, REPLICATED)


def split[Tree](share: Tree, mesh: Mesh) -> Tree:
    """Takes this host's rows of a batch. With one host, `jit` splits NumPy arrays by itself, and faster."""
    return _place(share, mesh, SPLIT) if mesh.is_multi_process else share


@functools.lru_cache(maxsize=4)
def parallel_step(settings: StepSettings, mesh: Mesh) -> Any:
    """The jitted step: from a packed state, which it consumes, a batch and the constants to a state and metrics."""

    def step(
        state: Packed[TrainState], batch: Batch, constants: Constants
    ) -> tuple[Packed[TrainState], Packed[Metrics]]:
        new_state, metrics = train_step(settings, state.unpack(), batch, constants)
        return Packed.of(new_state), Packed.of(metrics)

    specs = (REPLICATED, SPLIT, REPLICATED)
    on_each_device = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=REPLICATED, check_vma=False)
    return jax.jit(on_each_device, in_shardings=tuple(NamedSharding(mesh, spec) for spec in specs), donate_argnums=0)


def any_host(flags: Sequence[bool], mesh: Mesh) -> Callable[[], list[bool]]:
    """Starts an asynchronous OR of each flag over the hosts. Call the result to wait for the answer."""
    if not mesh.is_multi_process:
        return lambda: list(flags)
    rows = split(np.tile(np.array(flags, np.int32), (len(mesh.local_devices), 1)), mesh)
    largest = _largest_in_columns(mesh)(rows)
    return lambda: (np.asarray(largest.addressable_data(0)) > 0).tolist()


@functools.cache
def _largest_in_columns(mesh: Mesh) -> Callable[[Any], Array]:
    return jax.jit(lambda rows: rows.max(axis=0), out_shardings=NamedSharding(mesh, REPLICATED))
