"""Keeps padding invisible, so that one compilation serves many image sizes."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# The height and width of the top-left part of a map that is real. None: all of it.
ValidSize = Int[Array, "2"] | None


def valid_cells(height: int, width: int, valid_hw: Int[Array, "2"]) -> Bool[Array, "height width"]:
    return (jnp.arange(height) < valid_hw[0])[:, None] & (jnp.arange(width) < valid_hw[1])


def zero_padding(
    maps: Float[Array, "batch height width channels"], valid_hw: ValidSize
) -> Float[Array, "batch height width channels"]:
    """Zeroes what lies outside `valid_hw`, which is what a convolution would find beyond an unpadded map."""
    if valid_hw is None:
        return maps
    return jnp.where(valid_cells(maps.shape[1], maps.shape[2], valid_hw)[..., None], maps, 0)


def shrunk(valid_hw: ValidSize, factor: int) -> ValidSize:
    return None if valid_hw is None else valid_hw // factor
