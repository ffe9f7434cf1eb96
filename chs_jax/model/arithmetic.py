"""The operations that a device may have a faster way to compute, each in its plain form."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree, Real


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """Plain XLA, which works on every platform and under every JAX transformation. `chs_jax.backends` has others."""

    def matmul_precision(self, dtype: DTypeLike) -> str:
        # Left to themselves, GPUs and TPUs multiply float32 with fewer bits.
        return "highest" if dtype == jnp.float32 else "default"

    def convolve(
        self,
        inputs: Float[Array, "batch height width inputs"],
        kernel: Float[Array, "size size inputs outputs"],
        dilation: int = 1,
        stride: int = 1,
    ) -> Float[Array, "batch rows columns outputs"]:
        return convolve(inputs, kernel, dilation, stride)

    def matmul(self, left: Array, right: Array, result_dtype: DTypeLike | None = None) -> Array:
        return jnp.matmul(left, right, preferred_element_type=result_dtype)

    def relu(self, inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """For inputs that the backward pass needs for nothing else. BatchNorm's are needed, so `nn.relu` follows it."""
        return nn.relu(inputs)

    def max_pool(self, maps: Float[Array, "batch height width channels"]) -> Float[Array, "batch _ _ channels"]:
        """2x2, dropping an odd last row or column."""
        return nn.max_pool(maps, (2, 2), strides=(2, 2))

    def average_pool(self, maps: Float[Array, "batch height width channels"]) -> Float[Array, "batch _ _ channels"]:
        """2x2, dropping an odd last row or column."""
        return nn.avg_pool(maps, (2, 2), strides=(2, 2))

    def dropout(self, inputs: Float[Array, "*shape"], rate: float, key: Array) -> Float[Array, "*shape"]:
        return jnp.where(jax.random.bernoulli(key, 1 - rate, inputs.shape), inputs / (1 - rate), 0)

    def attention_weights(
        self,
        queries: Float[Array, "batch attention_heads queries width"],
        keys: Float[Array, "batch attention_heads keys width"],
        key_bias: Float[Array, " keys"] | None,
    ) -> Float[Array, "batch attention_heads queries keys"]:
        logits = self.matmul(queries, keys.swapaxes(2, 3), jnp.float32) * keys.shape[-1] ** -0.5
        return jax.nn.softmax(logits if key_bias is None else logits + key_bias).astype(queries.dtype)

    def attend(
        self,
        queries: Float[Array, "batch attention_heads queries width"],
        keys: Float[Array, "batch attention_heads keys width"],
        values: Float[Array, "batch attention_heads keys width"],
        key_bias: Float[Array, " keys"] | None,
    ) -> Float[Array, "batch attention_heads queries width"]:
        """For inference, where nothing else needs the weights."""
        return self.matmul(self.attention_weights(queries, keys, key_bias), values)

    def prepared(self, variables: PyTree) -> PyTree:
        """The variables in the form that inference reads fastest. They give the same maps."""
        return variables


def convolve(
    inputs: Real[Array, "batch height width inputs"],
    kernel: Real[Array, "size size inputs outputs"],
    dilation: int = 1,
    stride: int = 1,
    result_dtype: DTypeLike | None = None,
) -> Real[Array, "batch rows columns outputs"]:
    """Pads with zeros equally on all sides, as PyTorch does."""
    return jax.lax.conv_general_dilated(
        inputs,
        kernel,
        (stride, stride),
        [(dilation * (len(kernel) // 2),) * 2] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        preferred_element_type=result_dtype,
    )
