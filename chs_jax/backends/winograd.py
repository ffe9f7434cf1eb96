"""The 3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (CVPR 2016).

A convolution is the transpose of a polynomial product, which evaluation at six points turns into six products of
numbers. Along both axes, each 4x4 tile of the output so takes 36 products, not 144.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_TILE, _WINDOW = 4, 6
# The interpolation points, with infinity as the sixth. They have a third of the rounding error of 0, ±1, ±2.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)


def _evaluation(terms: int) -> Float[np.ndarray, "6 {terms}"]:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_FROM_WINDOW = np.linalg.inv(_evaluation(_WINDOW)).T.round(12)
_FROM_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
_TO_TILE = np.kron(_evaluation(_TILE), _evaluation(_TILE)).T.astype(np.float32)


@functools.partial(jax.jit, static_argnums=2)  # Layers of one shape are then traced once.
def convolve_by_tiles(
    inputs: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"], dilation: int
) -> Float[Array, "batch height width outputs"]:
    """Pads with zeros, keeping the size. For float32: fewer bits would not survive the transforms."""
    batch, height, width, channels = inputs.shape
    span = _TILE * dilation
    rows, columns = -(-height // span), -(-width // span)
    # A window of 6 reaches into the next tile of 4, so the padding adds one more tile down and across.
    down = (dilation, (rows + 1) * span - height - dilation)
    across = (dilation, (columns + 1) * span - width - dilation)
    tiles = jnp.pad(inputs, [(0, 0), down, across, (0, 0)])
    tiles = tiles.reshape(batch, rows + 1, _TILE, dilation, columns + 1, _TILE, dilation, channels)

    tiles = _transform([tiles[:, i // _TILE :, i % _TILE][:, :rows] for i in range(_WINDOW)], axis=0)
    tiles = _transform([tiles[..., i // _TILE :, i % _TILE, :, :][..., :columns, :, :] for i in range(_WINDOW)], axis=1)
    kernels = (_FROM_KERNEL @ kernel.reshape(9, -1)).reshape(_WINDOW**2, channels, -1)
    products = tiles.reshape(_WINDOW**2, -1, channels) @ kernels

    outputs = jnp.matmul(_TO_TILE, products.reshape(_WINDOW**2, -1))
    outputs = outputs.reshape(_TILE, _TILE, batch, rows, dilation, columns, dilation, -1)
    outputs = outputs.transpose(2, 3, 0, 4, 5, 1, 6, 7).reshape(batch, rows * span, columns * span, -1)
    return outputs[:, :height, :width]


def _transform(window: list[Array], axis: int) -> Array:
    """Written out without its zeros, this becomes one pass over memory. A matrix product would need a copy first."""
    sums = [
        sum(weight * part for weight, part in zip(row, window, strict=True) if weight) for row in _FROM_WINDOW.tolist()
    ]
    return jnp.stack(sums, axis)
