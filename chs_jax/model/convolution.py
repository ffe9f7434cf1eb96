"""The 3x3 convolution, with a faster weight gradient on the CPU."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def convolve(
    inputs: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    dilation: int = 1,
    stride: int = 1,
) -> Float[Array, "batch rows columns outputs"]:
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
    """XLA's own is slow on the CPU. Once padded and flattened, each tap's pixels are one contiguous slice."""
    border = [(0, 0), (dilation, dilation), (dilation, dilation), (0, 0)]
    flat_inputs = jnp.pad(inputs, border).reshape(-1, inputs.shape[-1])
    flat_cotangent = jnp.pad(cotangent, border).reshape(-1, cotangent.shape[-1])
    row = inputs.shape[2] + 2 * dilation
    offsets = jnp.array([dilation * (y * row + x) for y in range(3) for x in range(3)])
    centre = dilation * (row + 1)
    # The barrier makes XLA transpose once, not once for each tap.
    inner = jax.lax.optimization_barrier(flat_cotangent[centre:-centre].T)

    def tap(offset: Array) -> Array:
        shifted = jax.lax.dynamic_slice_in_dim(flat_inputs, offset, inner.shape[1])
        return jnp.matmul(inner, shifted, preferred_element_type=jnp.float32).T

    return jax.lax.map(tap, offsets).reshape(3, 3, inputs.shape[-1], -1).astype(inputs.dtype)


conv3x3.defvjp(_forward, _backward)
