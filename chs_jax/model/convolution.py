"""Convolutions, and the faster routes that they take on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from chs_jax.model.winograd import convolve_by_tiles

# With fewer pairs of input and output channels, Winograd's transforms cost more than they save.
_MIN_TILED_PAIRS = 64 * 128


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
        preferred_element_type=jnp.int32 if inputs.dtype == jnp.int8 else None,
    )


def conv3x3(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"], dilation: int
) -> Float[Array, "batch height width outputs"]:
    """Convolves with zero padding, keeping the size."""
    # Taps that see only padding have no gradient, and Adam would turn Winograd's rounding there into steps.
    uses_all_taps = min(inputs.shape[1:3]) > dilation
    return (_conv3x3_on_cpu if uses_all_taps and _takes_cpu_route(inputs) else convolve)(inputs, kernel, dilation)


def convolve_halving(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "size size inputs outputs"]
) -> Float[Array, "batch height//2 width//2 outputs"]:
    """Stride 2, for even sizes. As one matrix product over the taps, its gradients are much faster on a CPU."""
    size, (batch, height, width, channels) = len(kernel), inputs.shape
    if size > 3 or not _takes_cpu_route(inputs):
        return convolve(inputs, kernel, stride=2)
    padded = jnp.pad(inputs, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    quads = padded.reshape(batch, -1, 2, padded.shape[2] // 2, 2, channels)
    taps = [quads[:, y // 2 :, y % 2, x // 2 :, x % 2] for y in range(size) for x in range(size)]
    patches = jnp.concatenate([tap[:, : height // 2, : width // 2] for tap in taps], axis=-1)
    return patches @ kernel.reshape(-1, kernel.shape[-1])


def _takes_cpu_route(inputs: Array) -> bool:
    return inputs.dtype == jnp.float32 and jax.default_backend() == "cpu"


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv3x3_on_cpu(inputs: Array, kernel: Array, dilation: int) -> Array:
    return (convolve_by_tiles if kernel[0, 0].size >= _MIN_TILED_PAIRS else convolve)(inputs, kernel, dilation)


def _forward(inputs: Array, kernel: Array, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return _conv3x3_on_cpu(inputs, kernel, dilation), (inputs, kernel)


def _backward(dilation: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The inputs' gradient is itself a convolution, whose transpose gives the kernel's from the same tiles."""
    # A fake data dependency delays the operands' transforms until the backward pass, so that they are not held.
    inputs, kernel = (operand + 0 * cotangent[0, 0, 0, 0] for operand in saved)
    to_inputs, transpose = jax.vjp(
        lambda kernel: convolve_by_tiles(cotangent, kernel[::-1, ::-1].swapaxes(2, 3), dilation), kernel
    )
    return to_inputs, transpose(inputs)[0]


_conv3x3_on_cpu.defvjp(_forward, _backward)
