"""Low-rank updates of a frozen encoder's linear layers (Hu and others, ICLR 2022).

A kernel becomes `kernel + down @ up`. The factors of all kernels of one shape are stacked, in the order of the kernels'
paths, so that an optimiser treats them in a few large operations.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float, PyTree

from tfds_builders.common.errors import InputError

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


def _factors(encoder: PyTree, adapters: PyTree) -> Iterator[tuple[tuple[str, ...], Array, Array]]:
    """Each kernel's path, with its `down` and its `up`."""
    for (inputs, outputs), paths in _paths_by_shape(encoder).items():
        stacks = adapters[f"{inputs}x{outputs}"]
        yield from zip(paths, stacks["down"], stacks["up"], strict=True)


def adapted(encoder: PyTree, adapters: PyTree) -> PyTree:
    """The encoder's variables with the updates added, so that counting costs no more than without them."""
    flat = traverse_util.flatten_dict(encoder)
    flat |= {path: flat[path] + down @ up for path, down, up in _factors(encoder, adapters)}
    return traverse_util.unflatten_dict(flat)


def adapting(encoder: PyTree, adapters: PyTree | None) -> contextlib.AbstractContextManager[Any]:
    """Meanwhile the encoder's layers act as if `adapted`. No whole kernel then needs a gradient, which saves time."""
    by_layer = {path[1:-1]: (down, up) for path, down, up in _factors(encoder, adapters)} if adapters else {}

    def add_update(method: Callable[..., Any], args: Any, kwargs: Any, context: nn.module.InterceptorContext) -> Any:
        outputs, layer = method(*args, **kwargs), context.module
        if context.method_name != "__call__" or layer.path not in by_layer:
            return outputs
        if not isinstance(layer, nn.Dense):
            raise InputError(f"adapter_rank needs each matrix in a flax.linen.Dense, unlike {'/'.join(layer.path)}.")
        inputs, down, up = (array.astype(outputs.dtype) for array in (*args, *kwargs.values(), *by_layer[layer.path]))
        return outputs + _widen(inputs @ down, up)

    return nn.intercept_methods(add_update)


@jax.custom_vjp
def _widen(narrow: Float[Array, "*tokens rank"], up: Float[Array, "rank outputs"]) -> Float[Array, "*tokens outputs"]:
    """A product whose backward pass transposes the narrow factor. JAX's own would transpose the wide cotangent."""
    return narrow @ up


def _widen_backward(factors: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    narrow, up = factors
    by_rank = jax.lax.optimization_barrier(narrow.reshape(-1, len(up)).T)
    return cotangent @ up.T, by_rank @ cotangent.reshape(-1, up.shape[1])


_widen.defvjp(lambda narrow, up: (narrow @ up, (narrow, up)), _widen_backward)
