"""ReLU, pooling and dropout, written so that training makes few passes over memory."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def relu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Its derivative reads the output, not the input, which a convolution before it then never has to store."""
    return jnp.maximum(inputs, 0)


# The factor is `outputs > 0`. cuDNN fuses this spelling into the next layer's backward convolution, and no comparison.
relu.defjvps(lambda tangent, outputs, _: tangent * jnp.minimum(jnp.ceil(outputs), 1))


def average_pool(maps: Float[Array, "batch height width channels"]) -> Float[Array, "batch rows columns channels"]:
    """2x2, dropping an odd last row or column."""
    a, b, c, d = _corners(maps)
    return (a + b + c + d) / 4


@jax.custom_jvp
def max_pool(maps: Float[Array, "batch height width channels"]) -> Float[Array, "batch rows columns channels"]:
    """2x2, dropping an odd last row or column. Of equal values the first gets the gradient, as in PyTorch."""
    return functools.reduce(jnp.maximum, _corners(maps))


@max_pool.defjvp
def _max_pool_jvp(primals: Any, tangents: Any) -> Any:
    """The backward pass reads one byte for each 2x2 square, which says where the maximum was."""
    pooled, winner = max_pool(*primals), jnp.int8(3)
    for corner in (2, 1, 0):
        winner = jnp.where(_corners(*primals)[corner] == pooled, jnp.int8(corner), winner)
    is_winner = winner[:, :, None, :, None] == jnp.arange(4, dtype=jnp.int8).reshape(2, 1, 2, 1)
    return pooled, jnp.where(is_winner, _quads(*tangents), 0).sum(axis=(2, 4))


def _quads(maps: Array) -> Float[Array, "batch rows 2 columns 2 channels"]:
    batch, height, width, channels = maps.shape
    return maps[:, : height // 2 * 2, : width // 2 * 2].reshape(batch, height // 2, 2, width // 2, 2, channels)


def _corners(maps: Array) -> list[Array]:
    """Slices fuse with the layer before, which a pooling window does not."""
    return [_quads(maps)[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


def dropout(inputs: Float[Array, "*shape"], rate: float, key: Array) -> Float[Array, "*shape"]:
    """Takes 16 random bits for each value, not 32, so the rate is rounded to a multiple of 2^-16."""
    *outer, last = inputs.shape
    words, threshold = jax.random.bits(key, (*outer, 1, (last + 1) // 2), jnp.uint32), round(rate * 2**16)
    low, high = ((half >= threshold).astype(jnp.uint8) for half in (words & 0xFFFF, words >> 16))
    # The barrier makes XLA store these flags for both passes, where it would store the words.
    flags = jax.lax.optimization_barrier(low + 2 * high)
    kept = (flags & jnp.array([[1], [2]], jnp.uint8)).reshape(*outer, -1)[..., :last]
    return jnp.where(kept, inputs / (1 - rate), 0)
