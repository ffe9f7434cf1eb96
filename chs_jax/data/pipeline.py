"""The training stream. A crop depends only on the seed and its position, so resuming needs just that position."""

from collections.abc import Sequence
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Float, UInt8

from chs_jax.data.augment import Augmentation
from chs_jax.data.datasets import Item
from chs_jax.data.decoded import Decoded, DecodedCache
from tfds_builders.parallel import usable_cores

_CROPS_IN_FLIGHT = 256


class Batch(NamedTuple):
    pixels: UInt8[np.ndarray, "*batch crop crop 3"]
    people: Float[np.ndarray, "*batch cells cells"]


class Rehearsal(NamedTuple):
    """With this probability, one of the scenes takes an image's turn."""

    scenes: Sequence[Decoded]
    probability: float


def training_batches(
    items: Sequence[Item],
    augmentation: Augmentation,
    *,
    seed: int,
    batch_size: int,
    start: int = 0,
    host: int = 0,
    hosts: int = 1,
    rehearsal: Rehearsal | None = None,
) -> grain.DatasetIterator[Batch]:
    """Yields this host's share of each global batch, without end. Every epoch gives each image one turn."""
    order = grain.MapDataset.source(items).shuffle(seed).repeat()
    share, cache = batch_size // hosts, DecodedCache()

    def example(position: int, rng: np.random.Generator) -> Decoded:
        if rehearsal and rehearsal.probability and rng.random() < rehearsal.probability:
            return rehearsal.scenes[int(rng.integers(len(rehearsal.scenes)))]
        return cache.read(order[position])

    def batch(step: int) -> Batch:
        first = start + step * batch_size + host * share
        positions = range(first, first + share)
        # Each stage runs over the whole batch, which keeps its code in the CPU's cache.
        generators = [np.random.default_rng([seed, position]) for position in positions]
        examples = list(map(example, positions, generators))
        return Batch(*map(np.stack, zip(*map(augmentation, examples, generators), strict=True)))

    # A thread makes a whole batch, so the training loop has nothing left to copy.
    threads = min(usable_cores(), 32, max(2, _CROPS_IN_FLIGHT // share))
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
    return grain.MapDataset.range(2**40).map(batch).to_iter_dataset(options).__iter__()
