"""The training stream. A crop depends only on the seed and its position, so resuming needs just that position."""

from collections.abc import Sequence
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Float, UInt8

from chs_jax.data.augment import Augmentation
from chs_jax.data.datasets import Item
from chs_jax.data.decoded import DecodedCache
from tfds_builders.parallel import usable_cores


class Batch(NamedTuple):
    pixels: UInt8[np.ndarray, "*batch crop crop 3"]
    people: Float[np.ndarray, "*batch cells cells"]


def training_batches(
    items: Sequence[Item],
    augmentation: Augmentation,
    *,
    seed: int,
    batch_size: int,
    start: int = 0,
    host: int = 0,
    hosts: int = 1,
) -> grain.DatasetIterator[Batch]:
    """Yields this host's share of each global batch, without end. Every epoch visits each image once."""
    order = grain.MapDataset.source(items).shuffle(seed).repeat()
    share, cache = batch_size // hosts, DecodedCache()

    def crop(index: int) -> Batch:
        step, offset = divmod(index, share)
        position = start + step * batch_size + host * share + offset
        return Batch(*augmentation(cache.read(order[position]), np.random.default_rng([seed, position])))

    # Grain's defaults would buffer 500 crops.
    options = grain.ReadOptions(num_threads=min(usable_cores(), 32), prefetch_buffer_size=max(4 * share, 32))
    return grain.MapDataset.range(2**40).map(crop).to_iter_dataset(options).batch(share).__iter__()
