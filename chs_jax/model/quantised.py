"""Convolution in 8-bit integers, for counting on a CPU."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model.convolution import convolve

# With fewer input channels, rounding and rescaling cost more than the integers save.
MIN_CHANNELS = 64


def convolve_in_int8(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"], dilation: int
) -> Float[Array, "batch height width outputs"]:
    """For inputs that have passed a ReLU. Each channel's scale is calibrated on these very inputs, so none clips."""
    input_steps = jnp.maximum(inputs.max(axis=(0, 1, 2)), 1e-12) / 127
    kernel = kernel * input_steps[:, None]
    kernel_steps = jnp.maximum(jnp.abs(kernel).max(axis=(0, 1, 2)), 1e-30) / 127
    # Adding a half and truncating rounds what is not negative, and is much cheaper.
    whole_inputs = (inputs * (1 / input_steps) + 0.5).astype(jnp.int8)
    whole_kernel = jnp.round(kernel * (1 / kernel_steps)).astype(jnp.int8)
    return convolve(whole_inputs, whole_kernel, dilation) * kernel_steps
