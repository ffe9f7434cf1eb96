"""Bicubic upsampling folded into the 3x3 convolution that follows it.

Both are linear, so the channels can be mixed first, at low resolution. That gives the same function
from the same parameters for about half of the whole network's arithmetic.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from chs_jax.model.norm import Moments
from chs_jax.model.padding import ValidSize

_CUBIC_A = -0.75  # PyTorch's value; jax.image.resize uses -0.5.


@dataclasses.dataclass(frozen=True)
class Upsampled:
    """Features enlarged with corners aligned and then convolved with zero padding, held as three small factors."""

    # The features with their channels mixed by each of the kernel's taps.
    mixed: Float[Array, "column_taps batch row_taps channels"]
    rows: Float[Array | np.ndarray, "height row_taps"]
    columns: Float[Array | np.ndarray, "width column_taps"]
    matmul: Callable[..., Array]

    @classmethod
    def of(
        cls,
        features: Float[Array, "batch height width inputs"],
        kernel: Float[Array, "3 3 inputs outputs"],
        factor: int,
        valid_hw: ValidSize = None,
        matmul: Callable[..., Array] = jnp.matmul,
    ) -> "Upsampled":
        batch, height, width, _ = features.shape
        valid_height, valid_width = (height, width) if valid_hw is None else valid_hw
        mixed = matmul(features, kernel.transpose(2, 1, 0, 3).reshape(kernel.shape[2], -1))
        mixed = (
            mixed.reshape(batch, height, 3 * width, -1).transpose(2, 0, 1, 3).reshape(3 * width, batch, 3 * height, -1)
        )
        return cls(mixed, _tap_matrix(height, valid_height, factor), _tap_matrix(width, valid_width, factor), matmul)

    def maps(
        self, scale: Float[Array, " channels"], shift: Float[Array, " channels"]
    ) -> Float[Array, "batch height width channels"]:
        """The result times `scale` plus `shift`, both applied before enlarging.

        The centre tap never reads padding and its weights add up to 1, so its shift reaches every cell unchanged.
        """
        across, down = (jnp.arange(matrix.shape[1]) % 3 == 1 for matrix in (self.columns, self.rows))
        is_centre = across[:, None, None, None] & down[:, None]
        mixed = self.mixed * scale + jnp.where(is_centre, shift, 0)
        return self._product(mixed.astype(self.mixed.dtype), self.rows, self.columns)

    def moments(self) -> Moments:
        """Of the unscaled result, without forming it. Only where there is no padding.

        With each matrix factored as QR, the Rs give the result's coordinates in an orthonormal basis. These have the
        same sum of squares, and at stride 2 there are a seventh as many.
        """
        (row_basis, rows), (column_basis, columns) = np.linalg.qr(self.rows), np.linalg.qr(self.columns)
        coordinates = self._product(self.mixed, rows, columns).astype(jnp.float32)
        basis_sums = jnp.asarray(np.outer(row_basis.sum(axis=0), column_basis.sum(axis=0))[..., None], jnp.float32)
        cells = len(coordinates) * len(self.rows) * len(self.columns)
        return (coordinates * basis_sums).sum((0, 1, 2)) / cells, jnp.square(coordinates).sum((0, 1, 2)) / cells

    def _product(self, mixed: Array, rows: Any, columns: Any) -> Array:
        column_taps, batch, row_taps, _ = mixed.shape
        rows, columns = jnp.asarray(rows, mixed.dtype), jnp.asarray(columns, mixed.dtype)
        # Two matrix products that keep the channels last. One einsum would be slower, as it transposes more.
        widened = self.matmul(columns, mixed.reshape(column_taps, -1))
        widened = widened.reshape(len(columns), batch, row_taps, -1).transpose(1, 2, 0, 3)
        enlarged = self.matmul(jnp.broadcast_to(rows, (batch, *rows.shape)), widened.reshape(batch, row_taps, -1))
        return enlarged.reshape(batch, len(rows), len(columns), -1)


def _tap_matrix(size: int, valid: int | Int[Array, ""], factor: int) -> Float[Array | np.ndarray, "enlarged 3*{size}"]:
    """Along one axis, how much of each cell each of the kernel's three taps reads at each enlarged position."""
    xp: Any = np if isinstance(valid, int) else jnp  # Without padding it is a constant, which NumPy can factor.
    read = xp.arange(size * factor) + xp.arange(-1, 2)[:, None]
    last = valid * factor - 1
    # Integer division keeps the position exact, however large the map.
    cell, remainder = xp.divmod(read * (valid - 1), xp.maximum(last, 1))
    neighbours = xp.arange(-1, 3)
    distance = xp.abs((remainder / xp.maximum(last, 1))[..., None] - neighbours)
    weights = xp.where(((read >= 0) & (read <= last))[..., None], _cubic(distance, xp), 0)
    sources = xp.clip(cell[..., None] + neighbours, 0, valid - 1)
    by_tap = xp.sum(weights[..., None] * (sources[..., None] == xp.arange(size)), axis=-2)
    return by_tap.transpose(1, 2, 0).reshape(size * factor, -1)


def bicubic_matrix(size: int, new_size: int) -> Float[np.ndarray, "{new_size} {size}"]:
    """Resizes one axis as PyTorch does when the corners are not aligned."""
    position = (np.arange(new_size)[:, None] + 0.5) * size / new_size - 0.5
    sources = np.floor(position) + np.arange(-1, 3)
    reads = sources.clip(0, size - 1)[..., None] == np.arange(size)
    return (_cubic(np.abs(position - sources), np)[..., None] * reads).sum(axis=1).astype(np.float32)


def _cubic(distance: Any, xp: Any) -> Any:
    """Keys's convolution kernel, for distances up to 2."""
    near = ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance**2 + 1
    far = _CUBIC_A * (((distance - 5) * distance + 8) * distance - 4)
    return xp.where(distance <= 1, near, far)
