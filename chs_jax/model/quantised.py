"""Convolution in 8-bit integers, for counting on a CPU."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from chs_jax.model.convolution import convolve


def pays_off(kernel: Float[Array, "3 3 inputs outputs"]) -> bool:
    """Narrow layers spend more on rounding than integers save. Before JAX 0.12, wide ones are faster in float32."""
    inputs, outputs = kernel.shape[2:]
    return inputs >= 64 and (jax.__version_info__ >= (0, 12) or inputs * outputs <= 128 * 128)


def convolve_in_int8(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"], dilation: int
) -> Float[Array, "batch height width outputs"]:
    """For inputs that have passed a ReLU. Each channel's scale is calibrated on these very inputs, so none clips."""
    input_steps = jnp.maximum(inputs.max(axis=(0, 1, 2)), 1e-12) / 127
    kernel = kernel * input_steps[:, None]
    kernel_steps = jnp.maximum(jnp.abs(kernel).max(axis=(0, 1, 2)), 1e-30) / 126
    # Adding a half and truncating rounds what is not negative, and is much cheaper.
    whole_inputs = (inputs * (1 / input_steps) + 0.5).astype(jnp.int8)
    return convolve(whole_inputs, _round_keeping_sums(kernel * (1 / kernel_steps)), dilation) * kernel_steps


def _round_keeping_sums(kernel: Float[Array, "3 3 inputs outputs"]) -> Int8[Array, "3 3 inputs outputs"]:
    """Carries each tap's rounding error into the next. Neighbouring pixels are alike, so such errors cancel."""
    totals = [jnp.round(total) for total in itertools.accumulate(kernel.reshape(9, *kernel.shape[2:]))]
    taps = [totals[0], *(later - earlier for earlier, later in itertools.pairwise(totals))]
    return jnp.stack([tap.astype(jnp.int8) for tap in taps]).reshape(kernel.shape)
