"""Bicubic upsampling folded into the 3x3 convolution that follows it.

Both are linear, so the channels can be mixed first, at low resolution. That gives the same function
from the same parameters for about half of the whole network's arithmetic.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from chs_jax.model.padding import ValidSize

_CUBIC_A = -0.75  # PyTorch's value; jax.image.resize uses -0.5.


def upsample_and_convolve(
    features: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "3 3 inputs outputs"],
    factor: int,
    valid_hw: ValidSize = None,
    matmul: Callable[[Array, Array], Array] = jnp.matmul,
) -> Float[Array, "batch height*{factor} width*{factor} outputs"]:
    """Enlarges by `factor` with corners aligned, then convolves with zero padding."""
    batch, height, width, _ = features.shape
    valid_hw = jnp.array([height, width]) if valid_hw is None else valid_hw
    rows = _tap_matrices(height, valid_hw[0], factor).astype(features.dtype)
    columns = _tap_matrices(width, valid_hw[1], factor).astype(features.dtype)
    # Plain matrix products that keep the channels last. Left to order the axes, einsum spends longer on transposes.
    mixed = matmul(features, kernel.transpose(2, 1, 0, 3).reshape(kernel.shape[2], -1))
    mixed = mixed.reshape(batch, height, 3 * width, -1).transpose(2, 0, 1, 3).reshape(3 * width, -1)
    widened = matmul(columns, mixed).reshape(width * factor, batch, 3 * height, -1).transpose(1, 2, 0, 3)
    enlarged = matmul(jnp.broadcast_to(rows, (batch, *rows.shape)), widened.reshape(batch, 3 * height, -1))
    return enlarged.reshape(batch, height * factor, width * factor, -1)


def _tap_matrices(size: int, valid: Int[Array, ""], factor: int) -> Float[Array, "enlarged 3*{size}"]:
    """Along one axis, how much of each cell each of the kernel's three taps reads at each enlarged position."""
    read = jnp.arange(size * factor) + jnp.arange(-1, 2)[:, None]
    last = valid * factor - 1
    # Integer division keeps the position exact, however large the map.
    cell, remainder = jnp.divmod(read * (valid - 1), jnp.maximum(last, 1))
    neighbours = jnp.arange(-1, 3)
    weights = _cubic(jnp.abs((remainder / jnp.maximum(last, 1))[..., None] - neighbours))
    weights = jnp.where(((read >= 0) & (read <= last))[..., None], weights, 0)
    sources = jnp.clip(cell[..., None] + neighbours, 0, valid - 1)
    by_tap = jnp.sum(weights[..., None] * (sources[..., None] == jnp.arange(size)), axis=-2)
    return by_tap.transpose(1, 2, 0).reshape(size * factor, -1)


def _cubic(distance: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Keys's convolution kernel, for distances up to 2."""
    near = ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance**2 + 1
    far = _CUBIC_A * (((distance - 5) * distance + 8) * distance - 4)
    return jnp.where(distance <= 1, near, far)
