"""Runs tiles through the network on this host's devices."""

import dataclasses
import functools
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, UInt8

from chs_jax.model.encoders import ENCODERS
from chs_jax.model.network import CHSNet, normalise
from chs_jax.model.variables import Variables, transposed
from chs_jax.predict.tiles import Maps, Pixels, bucket

_AXIS = "tiles"
# A GPU or TPU takes so many of an encoder's small, fixed tiles at once. They cover 768x1024.
_SMALL_TILES_AT_ONCE = 12


@dataclasses.dataclass(frozen=True, eq=False)
class _Request:
    """One device's share of a batch."""

    padded: UInt8[np.ndarray, "tiles height width 3"]
    valid_hw: tuple[int, ...]
    sideways: bool
    maps: Future[dict[str, Float[np.ndarray, "tiles rows columns"]]] = dataclasses.field(default_factory=Future)

    def can_join(self, other: _Request) -> bool:
        return (self.padded.shape, self.sideways) == (other.padded.shape, other.sideways)


class TileRunner:
    """Batches the tiles that several threads hand it. One program spans the devices, so a size compiles only once."""

    def __init__(self, network: CHSNet, variables: Variables) -> None:
        self._encoder, self._stride = ENCODERS[network.encoder], network.stride
        self._mesh = Mesh(np.array(jax.local_devices()), (_AXIS,))
        self._forward = forward_pass(network, self._mesh)
        self._variables = functools.cache(functools.partial(_replicated, variables, self._mesh))
        # An accelerator takes two batches at once, so that one is transferred while the other is computed.
        batches = 1 if jax.default_backend() == "cpu" else 2
        self.tiles_at_once = _SMALL_TILES_AT_ONCE if self._encoder.tile and jax.default_backend() != "cpu" else 1
        self.requests_in_flight = batches * self._mesh.size
        self._turns = threading.Semaphore(batches)
        self._waiting: list[_Request] = []
        self._waiting_lock = threading.Lock()

    def __call__(self, tiles: list[Pixels]) -> Iterator[Maps]:
        """Each head's map of each tile. All have the same size, in multiples of the encoder's cell."""
        for first in range(0, len(tiles), self.tiles_at_once):
            yield from self._run_together(tiles[first : first + self.tiles_at_once])

    def _run_together(self, tiles: list[Pixels]) -> Iterator[Maps]:
        # A portrait tile is transposed, along with the kernels, so that it shares a landscape tile's compilation.
        sideways = tiles[0].shape[0] > tiles[0].shape[1] and self._encoder.commutes_with_transposing
        tiles = [tile.swapaxes(0, 1) for tile in tiles] if sideways else tiles
        height, width = valid_hw = tiles[0].shape[:2]
        padded_hw = bucket(valid_hw) if self._encoder.masks_padding else valid_hw
        padded = np.zeros((self.tiles_at_once, *padded_hw, 3), np.uint8)
        np.stack(tiles, out=padded[: len(tiles), :height, :width])
        request = _Request(padded, valid_hw, sideways)
        with self._waiting_lock:
            self._waiting.append(request)
        with self._turns:
            if batch := self._take_batch(request):
                self._run(batch)
        for index in range(len(tiles)):
            maps = {
                head: cells[index, : height // self._stride, : width // self._stride]
                for head, cells in request.maps.result().items()
            }
            yield {head: cells.T for head, cells in maps.items()} if sideways else maps

    def _take_batch(self, own: _Request) -> list[_Request]:
        """`own` and the requests that can run beside it, or none if another thread has taken `own` along."""
        with self._waiting_lock:
            if own not in self._waiting:
                return []
            batch = [own, *(other for other in self._waiting if other is not own and other.can_join(own))]
            batch = batch[: self._mesh.size]
            self._waiting = [request for request in self._waiting if request not in batch]
            return batch

    def _run(self, batch: list[_Request]) -> None:
        filled = batch + batch[:1] * (self._mesh.size - len(batch))
        try:
            pixels = np.concatenate([request.padded for request in filled]) if len(filled) > 1 else filled[0].padded
            valid_hw = np.array([request.valid_hw for request in filled], np.int32)
            placed = jax.device_put((pixels, valid_hw), NamedSharding(self._mesh, PartitionSpec(_AXIS)))
            maps = jax.device_get(self._forward(self._variables(batch[0].sideways), *placed))
        except BaseException as error:  # Other threads are waiting for these results.
            for request in batch:
                request.maps.set_exception(error)
            raise
        for index, request in enumerate(batch):
            request.maps.set_result({head: np.split(cells, len(filled))[index] for head, cells in maps.items()})


def _replicated(variables: Variables, mesh: Mesh, sideways: bool) -> Variables:
    return jax.device_put(transposed(variables) if sideways else variables, NamedSharding(mesh, PartitionSpec()))


@functools.cache
def forward_pass(network: CHSNet, mesh: Mesh) -> Any:
    """The jitted pass, from the variables, padded tiles and their real size on each device, to each head's maps."""

    def count_tiles(
        variables: Variables, pixels: UInt8[Array, "tiles height width 3"], valid_hw: Int[Array, "1 2"]
    ) -> Any:
        is_padded = ENCODERS[network.encoder].masks_padding
        return network.apply(variables, normalise(pixels), valid_hw=valid_hw[0] if is_padded else None)

    split = PartitionSpec(*mesh.axis_names)
    specs = (PartitionSpec(), split, split)
    on_each_device = jax.shard_map(count_tiles, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return jax.jit(on_each_device, in_shardings=tuple(NamedSharding(mesh, spec) for spec in specs))
