"""Convolution in 8-bit integers, for counting on a CPU."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from chs_jax.backends.bfloat16 import BFloat16Products
from chs_jax.model.arithmetic import convolve

# Narrower layers spend more on rounding than integers save.
_MIN_CHANNELS = 64


class Int8Arithmetic(BFloat16Products):
    """3x3 convolutions in int8, and matrix products in bfloat16. No gradient passes its rounding."""

    def convolve(self, inputs: Array, kernel: Array, dilation: int = 1, stride: int = 1) -> Array:
        if (len(kernel), stride) == (3, 1) and kernel.shape[2] >= _MIN_CHANNELS:
            return _convolve_in_int8(inputs, kernel, dilation)
        return super().convolve(inputs, kernel, dilation, stride)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _convolve_in_int8(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"], dilation: int
) -> Float[Array, "batch height width outputs"]:
    """Each channel's scale is calibrated on these very inputs, so none clips."""
    input_steps = jnp.maximum(jnp.abs(inputs).max(axis=(0, 1, 2)), 1e-12) / 127
    kernel = kernel * input_steps[:, None]
    kernel_steps = jnp.maximum(jnp.abs(kernel).max(axis=(0, 1, 2)), 1e-30) / 126
    # Adding a half away from zero and truncating is much cheaper than `jnp.round`.
    whole_inputs = (inputs * (1 / input_steps) + jnp.where(inputs < 0, -0.5, 0.5)).astype(jnp.int8)
    whole_kernel = _round_keeping_sums(kernel * (1 / kernel_steps))
    return convolve(whole_inputs, whole_kernel, dilation, result_dtype=jnp.int32) * kernel_steps


@_convolve_in_int8.defjvp
def _refuse_gradients(*_: Any) -> Any:
    raise ValueError("int8 is for inference: no gradient passes its rounding")


def _round_keeping_sums(kernel: Float[Array, "3 3 inputs outputs"]) -> Int8[Array, "3 3 inputs outputs"]:
    """Carries each tap's rounding error into the next. Neighbouring pixels are alike, so such errors cancel."""
    totals = [jnp.round(total) for total in itertools.accumulate(kernel.reshape(9, *kernel.shape[2:]))]
    taps = [totals[0], *(later - earlier for earlier, later in itertools.pairwise(totals))]
    return jnp.stack([tap.astype(jnp.int8) for tap in taps]).reshape(kernel.shape)
