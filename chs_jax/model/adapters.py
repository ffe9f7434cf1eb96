"""Low-rank updates of a frozen encoder's linear layers (Hu and others, ICLR 2022).

A kernel becomes `kernel + down @ up`. The factors of all kernels of one shape are stacked, in the order of the kernels'
paths, so that an optimiser treats them in a few large operations.
"""

import collections

import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, PyTree

# Where they are in "params".
ADAPTERS = "adapters"


def _paths_by_shape(encoder: PyTree) -> dict[tuple[int, int], list[tuple[str, ...]]]:
    paths = collections.defaultdict(list)
    for path, leaf in sorted(traverse_util.flatten_dict(encoder).items()):
        if path[-1] == "kernel" and leaf.ndim == 2:
            paths[leaf.shape].append(path)
    return paths


def initial_adapters(encoder: PyTree, rank: int, key: Array) -> PyTree:
    """`up` starts at zero, so training starts from the published encoder."""
    return {
        f"{inputs}x{outputs}": {
            "down": jax.random.normal(jax.random.fold_in(key, index), (len(paths), inputs, rank)) * inputs**-0.5,
            "up": jnp.zeros((len(paths), rank, outputs)),
        }
        for index, ((inputs, outputs), paths) in enumerate(_paths_by_shape(encoder).items())
    }


def adapted(encoder: PyTree, adapters: PyTree) -> PyTree:
    """The encoder's variables with the updates added, so that counting costs no more than without them."""
    flat = traverse_util.flatten_dict(encoder)
    for (inputs, outputs), paths in _paths_by_shape(encoder).items():
        factors = adapters[f"{inputs}x{outputs}"]
        updates = factors["down"] @ factors["up"]
        flat |= {path: flat[path] + update for path, update in zip(paths, updates, strict=True)}
    return traverse_util.unflatten_dict(flat)
