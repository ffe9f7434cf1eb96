"""The faster routes that float32 convolutions take on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.backends.fused import FusedArithmetic
from chs_jax.backends.winograd import convolve_by_tiles
from chs_jax.model.arithmetic import convolve

# With fewer pairs of input and output channels, Winograd's transforms cost more than they save.
_MIN_TILED_PAIRS = 64 * 128
# Without AVX-512, products are slower, so narrower layers gain too. On large maps they would double the peak memory.
_MIN_TILED_PAIRS_ON_SLOW_CPUS, _MAX_TILED_NARROW_INPUTS = 64 * 64, 2**23


def cpu_has(feature: str) -> bool:
    try:  # NumPy keeps this private, so only speed may depend on it.
        from numpy._core._multiarray_umath import __cpu_features__
    except ImportError:
        return False
    return bool(__cpu_features__.get(feature))


class CPUArithmetic(FusedArithmetic):
    """Its 3x3 convolution has a backward pass of its own, and so no forward-mode derivative."""

    def convolve(self, inputs: Array, kernel: Array, dilation: int = 1, stride: int = 1) -> Array:
        size, (height, width) = len(kernel), inputs.shape[1:3]
        if (size, stride) == (1, 1):  # A product's gradients are about three times as fast as a convolution's.
            return inputs @ kernel[0, 0]
        # On a tiny map some taps see only padding, so their gradient is zero. Winograd would leave rounding noise
        # there, which Adam scales up into full steps.
        if (size, stride) == (3, 1) and min(height, width) > dilation:
            return _conv3x3(inputs, kernel, dilation)
        if size in (1, 3) and (stride, dilation, height % 2, width % 2) == (2, 1, 0, 0):
            return _convolve_halving(inputs, kernel)
        return convolve(inputs, kernel, dilation, stride)


def _convolve_halving(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "size size inputs outputs"]
) -> Float[Array, "batch height//2 width//2 outputs"]:
    """Stride 2 as one matrix product over the taps, whose gradients are much faster than a convolution's."""
    size, (batch, height, width, channels) = len(kernel), inputs.shape
    padded = jnp.pad(inputs, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    quads = padded.reshape(batch, -1, 2, padded.shape[2] // 2, 2, channels)
    taps = [quads[:, y // 2 :, y % 2, x // 2 :, x % 2] for y in range(size) for x in range(size)]
    patches = jnp.concatenate([tap[:, : height // 2, : width // 2] for tap in taps], axis=-1)
    return patches @ kernel.reshape(-1, kernel.shape[-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv3x3(inputs: Array, kernel: Array, dilation: int) -> Array:
    gains_sooner = not cpu_has("AVX512F") and inputs.size <= _MAX_TILED_NARROW_INPUTS
    fewest_pairs = _MIN_TILED_PAIRS_ON_SLOW_CPUS if gains_sooner else _MIN_TILED_PAIRS
    return (convolve_by_tiles if kernel[0, 0].size >= fewest_pairs else convolve)(inputs, kernel, dilation)


def _forward(inputs: Array, kernel: Array, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return _conv3x3(inputs, kernel, dilation), (inputs, kernel)


def _backward(dilation: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The inputs' gradient is itself a convolution, whose transpose gives the kernel's from the same tiles."""
    # A fake data dependency delays the operands' transforms until the backward pass, so that they are not held.
    inputs, kernel = (operand + 0 * cotangent[0, 0, 0, 0] for operand in saved)
    to_inputs, transpose = jax.vjp(
        lambda kernel: convolve_by_tiles(cotangent, kernel[::-1, ::-1].swapaxes(2, 3), dilation), kernel
    )
    return to_inputs, transpose(inputs)[0]


_conv3x3.defvjp(_forward, _backward)
