"""The transformer head: post-norm layers over the encoder's cells, with no position encoding."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from chs_jax.model.blocks import Mode
from chs_jax.model.elementwise import dropout, relu
from chs_jax.model.padding import ValidSize, valid_cells

# Inference attends from this many queries at a time, so that memory grows with the tokens, not their square.
QUERY_CHUNK = 1024


def _drop(layer: "SelfAttention | TransformerLayer", values: Array) -> Array:
    return dropout(values, layer.dropout, layer.make_rng("dropout")) if layer.mode.train and layer.dropout else values


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attention_weights(mode: Mode, queries: Array, keys: Array, key_bias: Array | None) -> Array:
    logits = mode.matmul(queries, keys.swapaxes(2, 3), jnp.float32) * keys.shape[-1] ** -0.5
    return jax.nn.softmax(logits if key_bias is None else logits + key_bias).astype(queries.dtype)


@_attention_weights.defjvp
def _attention_weights_jvp(mode: Mode, primals: Any, tangents: Any) -> Any:
    """Reads only the weights, so in bfloat16 the backward pass neither keeps nor writes float32 logits."""
    weights = _attention_weights(mode, *primals)
    _, change = jax.jvp(lambda queries, keys: queries @ keys.swapaxes(2, 3), primals[:2], tangents[:2])
    wide = weights.astype(jnp.float32)
    change = wide * change * primals[1].shape[-1] ** -0.5
    return weights, (change - wide * change.sum(axis=-1, keepdims=True)).astype(weights.dtype)


class SelfAttention(nn.Module):
    heads: int
    dropout: float
    mode: Mode

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "batch tokens width"], is_real: Bool[Array, " tokens"] | None
    ) -> Float[Array, "batch tokens width"]:
        batch, length, width = tokens.shape
        dense = functools.partial(self.mode.dense, width, nn.initializers.xavier_uniform())
        queries, keys, values = (
            dense(name=name)(tokens).reshape(batch, length, self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )

        def attend(queries: Array) -> Array:
            weights = _attention_weights(self.mode, queries, keys, key_bias)
            return self.mode.matmul(_drop(self, weights), values)

        # Adding the mask fuses into the softmax, which selecting by it does not.
        key_bias = None if is_real is None else jnp.where(is_real, 0, -jnp.inf)
        chunks = math.ceil(length / QUERY_CHUNK)
        if self.mode.train or chunks == 1:
            mixed = attend(queries)
        else:
            queries = jnp.pad(queries, [(0, 0), (0, 0), (0, -length % chunks), (0, 0)])
            by_chunk = jax.lax.map(attend, jnp.stack(jnp.split(queries, chunks, axis=2)))
            mixed = jnp.concatenate(by_chunk, axis=2)[:, :, :length]
        return dense(name="output")(mixed.swapaxes(1, 2).reshape(tokens.shape))


class TransformerLayer(nn.Module):
    attention_heads: int
    feedforward_width: int
    dropout: float
    mode: Mode

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "batch tokens width"], is_real: Bool[Array, " tokens"] | None
    ) -> Float[Array, "batch tokens width"]:
        drop = functools.partial(_drop, self)
        norm = functools.partial(nn.LayerNorm, epsilon=1e-5, dtype=self.mode.dtype)
        # The variance that PyTorch gives a linear layer.
        linear_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        dense = functools.partial(self.mode.dense, kernel_init=linear_init)

        attended = SelfAttention(self.attention_heads, self.dropout, self.mode, name="attention")(tokens, is_real)
        tokens = norm(name="attention_norm")(tokens + drop(attended))
        hidden = relu(drop(dense(self.feedforward_width, name="expand")(tokens)))
        return norm(name="feedforward_norm")(tokens + drop(dense(tokens.shape[-1], name="contract")(hidden)))


class TransformerHead(nn.Module):
    depth: int
    attention_heads: int
    feedforward_width: int
    dropout: float
    mode: Mode

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch height width channels"], valid_hw: ValidSize
    ) -> Float[Array, "batch height width channels"]:
        batch, height, width, channels = features.shape
        is_real = None if valid_hw is None else valid_cells(height, width, valid_hw).ravel()
        tokens = features.reshape(batch, height * width, channels)
        for index in range(self.depth):
            tokens = TransformerLayer(
                self.attention_heads, self.feedforward_width, self.dropout, self.mode, name=f"layer{index}"
            )(tokens, is_real)
        return tokens.reshape(features.shape)
