"""Distillation: another model counts each training crop, and its map is blended into the labels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet
from chs_jax.model.variables import Variables
from tfds_builders.common.density import overlaps


@dataclasses.dataclass(frozen=True)
class Teacher:
    network: CHSNet
    density_scale: float

    def people(
        self, variables: Variables, images: Float[Array, "batch side side 3"], cells: int
    ) -> Float[Array, "batch cells cells"]:
        """The mean of its heads on the student's grid. Crops are resized to the nearest whole number of its tiles."""
        batch, side, cell = len(images), images.shape[1], self.network.cell
        tile = ENCODERS[self.network.encoder].tile or max(1, round(side / cell)) * cell
        across = max(1, round(side / tile))
        images = jax.image.resize(images, (batch, across * tile, across * tile, 3), "linear")
        tiles = images.reshape(batch, across, tile, across, tile, 3).swapaxes(2, 3).reshape(-1, tile, tile, 3)
        maps: Any = self.network.apply(variables, tiles)
        people = jnp.stack(list(maps.values())).mean(axis=0) / self.density_scale
        own_cells = across * people.shape[1]
        people = people.reshape(batch, across, across, *people.shape[1:]).swapaxes(2, 3).reshape(batch, own_cells, -1)
        shares = overlaps(0, own_cells, cells, own_cells).toarray()
        return jnp.einsum("ry,byx,cx->brc", shares, people, shares, precision="highest")
