"""The layers that the encoders, the heads and the regressors share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from chs_jax.model.arithmetic import Arithmetic
from chs_jax.model.norm import BatchNorm, moments_of
from chs_jax.model.padding import ValidSize, zero_padding
from chs_jax.model.upsampling import Upsampled

# Untruncated, as PyTorch's is.
he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


@dataclasses.dataclass(frozen=True)
class LayerSettings:
    """What every layer needs to know about one call of the network. `CHSNet` describes the fields."""

    train: bool = False
    dtype: DTypeLike = jnp.float32
    arithmetic: Arithmetic = dataclasses.field(default_factory=Arithmetic)
    axis_name: str | None = None
    frozen_stages: int = 0
    frozen_statistics: bool = False

    def of_stage(self, stage: int) -> "LayerSettings":
        """A frozen stage of the encoder keeps its statistics too."""
        return dataclasses.replace(self, train=self.train and stage >= self.frozen_stages)


def dense(settings: LayerSettings, width: int, kernel_init: nn.initializers.Initializer, name: str) -> nn.Dense:
    def product(inputs: Array, kernel: Array, *_: Any, **__: Any) -> Array:
        return settings.arithmetic.matmul(inputs, kernel)

    return nn.Dense(width, dtype=settings.dtype, kernel_init=kernel_init, dot_general=product, name=name)


def _batch_norm(settings: LayerSettings) -> BatchNorm:
    return BatchNorm(not settings.train or settings.frozen_statistics, settings.axis_name, name="norm")


class ConvBlock(nn.Module):
    """A convolution, BatchNorm and the activation."""

    width: int
    settings: LayerSettings
    size: int = 3
    stride: int = 1
    dilation: int = 1
    use_bias: bool = True
    batch_norm: bool = True
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width inputs"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns outputs"]:
        dtype, shape = self.settings.dtype, (self.size, self.size, inputs.shape[-1], self.width)
        kernel = jnp.asarray(self.param("kernel", he_normal, shape), dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.width,)) if self.use_bias else jnp.zeros(self.width)
        inputs = zero_padding(inputs.astype(dtype), valid_hw)
        maps = self.settings.arithmetic.convolve(inputs, kernel, self.dilation, self.stride)
        if not self.batch_norm:
            return self.activation(maps + jnp.asarray(bias, dtype))
        scale, shift = _batch_norm(self.settings)(lambda: moments_of(maps), jnp.asarray(bias))
        return self.activation((maps * scale + shift).astype(dtype))


class UpsamplingBlock(nn.Module):
    """Bicubic upsampling, then a 3x3 convolution, BatchNorm and a ReLU."""

    width: int
    factor: int
    settings: LayerSettings

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width inputs"], valid_hw: ValidSize
    ) -> Float[Array, "batch rows columns outputs"]:
        dtype, arithmetic = self.settings.dtype, self.settings.arithmetic
        kernel = jnp.asarray(self.param("kernel", he_normal, (3, 3, inputs.shape[-1], self.width)), dtype)
        bias = jnp.asarray(self.param("bias", nn.initializers.zeros, (self.width,)))
        upsampled = Upsampled.of(inputs.astype(dtype), kernel, self.factor, valid_hw, arithmetic.matmul)
        scale, shift = _batch_norm(self.settings)(upsampled.moments, bias)
        return arithmetic.relu(upsampled.maps(scale, shift))
