"""The cheap layers, written so that XLA fuses them and training makes few passes over memory. For any device."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model.arithmetic import Arithmetic

# Inference attends from this many queries at a time, so that memory grows with the tokens, not their square.
QUERY_CHUNK = 1024


class FusedArithmetic(Arithmetic):
    def relu(self, inputs: Array) -> Array:
        return _relu(inputs)

    def max_pool(self, maps: Array) -> Array:
        return _max_pool(maps)

    def average_pool(self, maps: Array) -> Array:
        a, b, c, d = _corners(maps)
        return (a + b + c + d) / 4

    def dropout(self, inputs: Array, rate: float, key: Array) -> Array:
        """Takes 16 random bits for each value, not 32, so the rate is rounded to a multiple of 2^-16."""
        *outer, last = inputs.shape
        words, threshold = jax.random.bits(key, (*outer, 1, (last + 1) // 2), jnp.uint32), round(rate * 2**16)
        low, high = ((half >= threshold).astype(jnp.uint8) for half in (words & 0xFFFF, words >> 16))
        # The barrier makes XLA store these flags for both passes, where it would store the words.
        flags = jax.lax.optimization_barrier(low + 2 * high)
        kept = (flags & jnp.array([[1], [2]], jnp.uint8)).reshape(*outer, -1)[..., :last]
        return jnp.where(kept, inputs / (1 - rate), 0)

    def attention_weights(self, queries: Array, keys: Array, key_bias: Array | None) -> Array:
        return _attention_weights(self, queries, keys, key_bias)

    def attend(self, queries: Array, keys: Array, values: Array, key_bias: Array | None) -> Array:
        def attend(queries: Array) -> Array:
            # Scaling the queries and dividing the result saves two passes over the much larger weights.
            logits = self.matmul(queries * keys.shape[-1] ** -0.5, keys.swapaxes(2, 3), jnp.float32)
            logits = logits if key_bias is None else logits + key_bias
            weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
            mixed = self.matmul(weights.astype(values.dtype), values, jnp.float32)
            return (mixed / weights.sum(axis=-1, keepdims=True)).astype(values.dtype)

        length = queries.shape[2]
        if (chunks := math.ceil(length / QUERY_CHUNK)) == 1:
            return attend(queries)
        queries = jnp.pad(queries, [(0, 0), (0, 0), (0, -length % chunks), (0, 0)])
        by_chunk = jax.lax.map(attend, jnp.stack(jnp.split(queries, chunks, axis=2)))
        return jnp.concatenate(by_chunk, axis=2)[:, :, :length]


@jax.custom_jvp
def _relu(inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Its derivative reads the output, not the input, which a convolution before it then never has to store."""
    return jnp.maximum(inputs, 0)


# The factor equals `outputs > 0`. cuDNN can fuse it into a backward convolution only if it is not a comparison.
_relu.defjvps(lambda tangent, outputs, _: tangent * jnp.minimum(jnp.ceil(outputs), 1))


@jax.custom_jvp
def _max_pool(maps: Float[Array, "batch height width channels"]) -> Float[Array, "batch rows columns channels"]:
    """Of equal values the first gets the gradient, as in PyTorch."""
    return functools.reduce(jnp.maximum, _corners(maps))


@_max_pool.defjvp
def _max_pool_jvp(primals: Any, tangents: Any) -> Any:
    """The backward pass reads one byte for each 2x2 square, which says where the maximum was."""
    pooled, winner = _max_pool(*primals), jnp.int8(3)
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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attention_weights(arithmetic: Arithmetic, queries: Array, keys: Array, key_bias: Array | None) -> Array:
    return Arithmetic.attention_weights(arithmetic, queries, keys, key_bias)


@_attention_weights.defjvp
def _attention_weights_jvp(arithmetic: Arithmetic, primals: Any, tangents: Any) -> Any:
    """Reads only the weights, so in bfloat16 the backward pass neither keeps nor writes float32 logits."""
    weights = _attention_weights(arithmetic, *primals)
    _, change = jax.jvp(lambda queries, keys: queries @ keys.swapaxes(2, 3), primals[:2], tangents[:2])
    wide = weights.astype(jnp.float32)
    change = wide * change * primals[1].shape[-1] ** -0.5
    return weights, (change - wide * change.sum(axis=-1, keepdims=True)).astype(weights.dtype)
