"""The convolutional building block of the encoder, the convolution head and the regressors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from chs_jax.model import quantised
from chs_jax.model.convolution import conv3x3
from chs_jax.model.elementwise import relu
from chs_jax.model.norm import BatchNorm, moments_of
from chs_jax.model.padding import ValidSize, zero_padding
from chs_jax.model.upsampling import Upsampled

# Untruncated, as PyTorch's is.
he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


@dataclasses.dataclass(frozen=True)
class Mode:
    """How one call of the network runs; the same for all of its layers."""

    train: bool
    dtype: DTypeLike
    axis_name: str | None
    frozen_stages: int = 0
    frozen_statistics: bool = False
    int8: bool = False

    def conv3x3(self, inputs: Array, kernel: Array, dilation: int = 1) -> Array:
        in_int8 = self.int8 and quantised.pays_off(kernel)
        return (quantised.convolve_in_int8 if in_int8 else conv3x3)(inputs, kernel, dilation)

    def matmul(self, left: Array, right: Array, result_dtype: DTypeLike | None = None) -> Array:
        """Beside int8 convolutions, products take bfloat16. A CPU is fast at that only with a float32 result."""
        if self.int8:
            left, right, result_dtype = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), jnp.float32
        return jnp.matmul(left, right, preferred_element_type=result_dtype)

    def dense(self, width: int, kernel_init: nn.initializers.Initializer, name: str) -> nn.Dense:
        def product(inputs: Array, kernel: Array, *_: Any, **__: Any) -> Array:
            return self.matmul(inputs, kernel)

        return nn.Dense(width, dtype=self.dtype, kernel_init=kernel_init, dot_general=product, name=name)

    def of_stage(self, stage: int) -> "Mode":
        """A frozen stage of the encoder keeps its statistics too."""
        return dataclasses.replace(self, train=self.train and stage >= self.frozen_stages)


def _batch_norm(mode: Mode) -> BatchNorm:
    return BatchNorm(not mode.train or mode.frozen_statistics, mode.axis_name, name="norm")


def batch_normalise(
    maps: Float[Array, "batch height width channels"], mode: Mode, bias: Float[Array, " channels"] | None = None
) -> Float[Array, "batch height width channels"]:
    """Normalises `maps + bias`, with variables named "norm" in the calling module."""
    scale, shift = _batch_norm(mode)(lambda: moments_of(maps), jnp.zeros(maps.shape[-1]) if bias is None else bias)
    return (maps * scale + shift).astype(maps.dtype)


class ConvBlock(nn.Module):
    """Optional bicubic upsampling, a 3x3 convolution, optional BatchNorm, and the activation."""

    width: int
    mode: Mode
    dilation: int = 1
    upsampling: int = 1
    batch_norm: bool = True
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch height width inputs"], valid_hw: ValidSize
    ) -> Float[Array, "batch new_height new_width outputs"]:
        dtype = self.mode.dtype
        kernel = jnp.asarray(self.param("kernel", he_normal, (3, 3, inputs.shape[-1], self.width)), dtype)
        bias = jnp.asarray(self.param("bias", nn.initializers.zeros, (self.width,)))
        if self.upsampling > 1:
            folded = Upsampled.of(inputs.astype(dtype), kernel, self.upsampling, valid_hw, self.mode.matmul)
            return relu(folded.maps(*_batch_norm(self.mode)(folded.moments, bias)))
        maps = self.mode.conv3x3(zero_padding(inputs.astype(dtype), valid_hw), kernel, self.dilation)
        return self.activation(batch_normalise(maps, self.mode, bias) if self.batch_norm else maps + bias.astype(dtype))
