"""The transformer head: post-norm layers over the encoder's cells, with no position encoding."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from chs_jax.model.blocks import LayerSettings, dense
from chs_jax.model.padding import ValidSize, valid_cells


def _drop(layer: "SelfAttention | TransformerLayer", values: Array) -> Array:
    if not (layer.settings.train and layer.dropout):
        return values
    return layer.settings.arithmetic.dropout(values, layer.dropout, layer.make_rng("dropout"))


class SelfAttention(nn.Module):
    attention_heads: int
    dropout: float
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "batch tokens width"], is_real: Bool[Array, " tokens"] | None
    ) -> Float[Array, "batch tokens width"]:
        batch, length, width = tokens.shape
        arithmetic = self.settings.arithmetic
        linear = functools.partial(dense, self.settings, width, nn.initializers.xavier_uniform())
        queries, keys, values = (
            linear(name=name)(tokens).reshape(batch, length, self.attention_heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        # The mask is a bias of -inf, because XLA fuses an addition into the softmax but not a `where`.
        key_bias = None if is_real is None else jnp.where(is_real, 0, -jnp.inf)
        if self.settings.train:
            mixed = arithmetic.matmul(_drop(self, arithmetic.attention_weights(queries, keys, key_bias)), values)
        else:
            mixed = arithmetic.attend(queries, keys, values, key_bias)
        return linear(name="output")(mixed.swapaxes(1, 2).reshape(tokens.shape))


class TransformerLayer(nn.Module):
    attention_heads: int
    feedforward_width: int
    dropout: float
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "batch tokens width"], is_real: Bool[Array, " tokens"] | None
    ) -> Float[Array, "batch tokens width"]:
        drop = functools.partial(_drop, self)
        norm = functools.partial(nn.LayerNorm, epsilon=1e-5, dtype=self.settings.dtype)
        # The variance that PyTorch gives a linear layer.
        linear_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        linear = functools.partial(dense, self.settings, kernel_init=linear_init)

        attended = SelfAttention(self.attention_heads, self.dropout, self.settings, name="attention")(tokens, is_real)
        tokens = norm(name="attention_norm")(tokens + drop(attended))
        hidden = self.settings.arithmetic.relu(drop(linear(self.feedforward_width, name="expand")(tokens)))
        return norm(name="feedforward_norm")(tokens + drop(linear(tokens.shape[-1], name="contract")(hidden)))


class TransformerHead(nn.Module):
    depth: int
    attention_heads: int
    feedforward_width: int
    dropout: float
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch height width channels"], valid_hw: ValidSize
    ) -> Float[Array, "batch height width channels"]:
        batch, height, width, channels = features.shape
        is_real = None if valid_hw is None else valid_cells(height, width, valid_hw).ravel()
        tokens = features.reshape(batch, height * width, channels)
        for index in range(self.depth):
            tokens = TransformerLayer(
                self.attention_heads, self.feedforward_width, self.dropout, self.settings, name=f"layer{index}"
            )(tokens, is_real)
        return tokens.reshape(features.shape)
