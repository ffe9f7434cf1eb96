"""The training stream. A crop depends only on the seed and its position, so resuming needs just that position."""

from collections.abc import Sequence

import grain
import numpy as np

from chs_jax.data.augment import Augmentation, Crop
from chs_jax.data.batch import Batch
from chs_jax.data.cache import DecodedCache
from chs_jax.data.decoded import DecodedImage
from chs_jax.data.prepared import PreparedImage
from tfds_builders.common.threads import usable_cores

_CROPS_IN_FLIGHT = 256


def training_batches(
    items: Sequence[PreparedImage],
    augmentation: Augmentation,
    *,
    stride: int,
    seed: int,
    batch_size: int,
    start: int = 0,
    host: int = 0,
    hosts: int = 1,
    rehearsal_scenes: Sequence[DecodedImage] = (),
    with_points: bool = False,
) -> grain.DatasetIterator[Batch]:
    """Yields this host's share of each global batch, without end. Every epoch gives each image one turn."""
    order = grain.MapDataset.source(items).shuffle(seed).repeat()
    share, cache = batch_size // hosts, DecodedCache()
    # No crop has more points than its image, and every host knows that number.
    slots = max([1, *(item.count for item in items), *(len(scene.points_xy) for scene in rehearsal_scenes)])

    def image_at(position: int, rng: np.random.Generator) -> DecodedImage:
        if augmentation.rehearsal_probability and rng.random() < augmentation.rehearsal_probability:
            return rehearsal_scenes[int(rng.integers(len(rehearsal_scenes)))]
        return cache.read(order[position])

    def batch(step: int) -> Batch:
        first = start + step * batch_size + host * share
        positions = range(first, first + share)
        # Each stage runs over the whole batch, which keeps its code in the CPU's cache.
        generators = [np.random.default_rng([seed, position]) for position in positions]
        images = list(map(image_at, positions, generators))
        crops = [augmentation(*pair, stride, with_points) for pair in zip(images, generators, strict=True)]
        points = _padded_points(crops, slots) if with_points else ()
        return Batch(np.stack([crop.pixels for crop in crops]), np.stack([crop.people for crop in crops]), *points)

    # A thread makes a whole batch, so the training loop has nothing left to copy.
    threads = min(usable_cores(), 32, max(2, _CROPS_IN_FLIGHT // share))
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
    return grain.MapDataset.range(2**40).map(batch).to_iter_dataset(options).__iter__()


def _padded_points(crops: Sequence[Crop], slots: int) -> tuple[np.ndarray, np.ndarray]:
    points_xy, is_person = np.zeros((len(crops), slots, 2), np.float32), np.zeros((len(crops), slots), bool)
    for row, (*_, own) in enumerate(crops):
        assert own is not None
        points_xy[row, : len(own)], is_person[row, : len(own)] = own, True
    return points_xy, is_person
