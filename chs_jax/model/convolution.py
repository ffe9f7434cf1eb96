"""The 3x3 convolution, with a faster weight gradient on the CPU."""

import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

_BAND_PIXELS = 4096


def convolve(
    inputs: Real[Array, "batch height width inputs"],
    kernel: Real[Array, "size size inputs outputs"],
    dilation: int = 1,
    stride: int = 1,
) -> Real[Array, "batch rows columns outputs"]:
    """Pads with zeros equally on all sides, as PyTorch does."""
    return jax.lax.conv_general_dilated(
        inputs,
        kernel,
        (stride, stride),
        [(dilation * (len(kernel) // 2),) * 2] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        # Stated here because the backward pass is traced outside the network's precision setting.
        precision="highest" if inputs.dtype == jnp.float32 else "default",
        preferred_element_type=jnp.int32 if inputs.dtype == jnp.int8 else None,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv3x3(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"], dilation: int
) -> Float[Array, "batch height width outputs"]:
    """Convolves with zero padding, keeping the size."""
    return convolve(inputs, kernel, dilation)


def _forward(inputs: Array, kernel: Array, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve(inputs, kernel, dilation), (inputs, kernel)


def _backward(dilation: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    to_inputs = jax.linear_transpose(lambda inputs: convolve(inputs, kernel, dilation), inputs)
    to_kernel = jax.linear_transpose(lambda kernel: convolve(inputs, kernel, dilation), kernel)
    kernel_gradient = jax.lax.platform_dependent(
        cpu=lambda: _kernel_gradient_by_matmuls(inputs, cotangent, dilation), default=lambda: to_kernel(cotangent)[0]
    )
    return to_inputs(cotangent)[0], kernel_gradient


def _kernel_gradient_by_matmuls(inputs: Array, cotangent: Array, dilation: int) -> Array:
    """XLA's own is slow on the CPU.

    The inputs shifted three ways across, times the cotangent shifted three ways down, give all nine taps in one
    matrix product. It is taken over a band of rows at a time, which fits the cache.
    """
    batch, height, width, _ = inputs.shape
    rows = _largest_divisor(height, _BAND_PIXELS // width)
    images = _largest_divisor(batch, _BAND_PIXELS // (rows * width))
    wide = jnp.pad(inputs, [(0, 0), (0, 0), (dilation, dilation), (0, 0)])
    tall = jnp.pad(cotangent, [(0, 0), (dilation, dilation), (0, 0), (0, 0)])

    def add_band(total: Array, start: Array) -> tuple[Array, None]:
        corner = (start[0], start[1], 0, 0)
        band = jax.lax.dynamic_slice(wide, corner, (images, rows, *wide.shape[2:]))
        across = jnp.concatenate([band[:, :, x * dilation :][:, :, :width] for x in range(3)], axis=-1)
        band = jnp.moveaxis(jax.lax.dynamic_slice(tall, corner, (images, rows + 2 * dilation, *tall.shape[2:])), 3, 0)
        down = jnp.concatenate([band[:, :, (2 - y) * dilation :][:, :, :rows] for y in range(3)])
        operands = (down.reshape(len(down), -1), across.reshape(-1, across.shape[-1]))
        return total + jnp.matmul(*operands, preferred_element_type=jnp.float32), None

    starts = jnp.array(list(itertools.product(range(0, batch, images), range(0, height, rows))))
    total, _ = jax.lax.scan(add_band, jnp.zeros((3 * tall.shape[-1], 3 * wide.shape[-1]), jnp.float32), starts)
    return total.reshape(3, tall.shape[-1], 3, -1).transpose(0, 2, 3, 1).astype(inputs.dtype)


def _largest_divisor(number: int, at_most: int) -> int:
    return max(divisor for divisor in range(1, max(1, min(number, at_most)) + 1) if number % divisor == 0)


conv3x3.defvjp(_forward, _backward)
