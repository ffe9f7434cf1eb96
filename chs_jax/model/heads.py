"""The convolution head, and the regressor that turns either head's features into a density map."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model.blocks import ConvBlock, LayerSettings, UpsamplingBlock, he_normal
from chs_jax.model.padding import ValidSize, zero_padding


class ConvHead(nn.Module):
    """Dilated convolutions, which see each cell's neighbourhood."""

    depth: int
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch height width channels"], valid_hw: ValidSize
    ) -> Float[Array, "batch height width channels"]:
        for index in range(self.depth):
            features = ConvBlock(features.shape[-1], self.settings, dilation=2, name=f"block{index}")(
                features, valid_hw
            )
        return features


def _weighted_sum(
    maps: Float[Array, "*cells channels"], kernel: Float[Array, "channels 1"], *_: Any, **__: Any
) -> Float[Array, "*cells 1"]:
    """A 1x1 convolution written as a sum. XLA fuses a sum with the BatchNorm and ReLU before it, but not a product."""
    return (maps * kernel[:, 0]).sum(axis=-1, keepdims=True)


class Regressor(nn.Module):
    """Enlarges a head's features to the output's stride, and narrows them to one number that is not negative."""

    widths: tuple[int, ...]
    upsampling: int
    gradient_leak: float
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, features: Float[Array, "batch height width channels"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns"]:
        if self.upsampling > 1:
            maps = UpsamplingBlock(self.widths[0], self.upsampling, self.settings, name="block0")(features, valid_hw)
        else:
            maps = ConvBlock(self.widths[0], self.settings, name="block0")(features, valid_hw)
        valid_hw = None if valid_hw is None else valid_hw * self.upsampling
        for index, width in enumerate(self.widths[1:], start=1):
            maps = ConvBlock(width, self.settings, name=f"block{index}")(maps, valid_hw)
        # Always float32: a count is the sum of very many of these small numbers.
        density = nn.Dense(1, dtype=jnp.float32, kernel_init=he_normal, dot_general=_weighted_sum, name="output")(maps)
        below_zero = density - nn.relu(density)
        # A straight-through estimator: the value is the ReLU's, but negative cells still get a gradient.
        density = nn.relu(density) + self.gradient_leak * (below_zero - jax.lax.stop_gradient(below_zero))
        return zero_padding(density, valid_hw)[..., 0]
