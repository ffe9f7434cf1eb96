"""The training stream. A crop depends only on the seed and its position, so resuming needs just that position."""

import functools
from collections.abc import Callable, Sequence

import grain
import numpy as np

from chs_jax.data.augment import Augmentation, Crop
from chs_jax.data.batch import Batch
from chs_jax.data.cache import DecodedCache
from chs_jax.data.covering import covered
from chs_jax.data.decoded import DecodedImage
from chs_jax.data.features import FeatureMaker
from chs_jax.data.mixture import Mixture
from chs_jax.data.prepared import PreparedImage
from tfds_builders.common.threads import usable_cores

_CROPS_IN_FLIGHT = 256


def training_batches(
    mixture: Mixture,
    augmentation: Augmentation,
    *,
    stride: int,
    seed: int,
    batch_size: int,
    start: int = 0,
    host: int = 0,
    hosts: int = 1,
    rehearsal_scenes: Sequence[DecodedImage] = (),
    unlabelled: Sequence[PreparedImage] = (),
    with_points: bool = False,
    features: FeatureMaker | None = None,
) -> grain.DatasetIterator[Batch]:
    """Yields this host's share of each global batch, without end."""
    order = grain.MapDataset.range(mixture.turns).shuffle(seed).repeat()
    share, cache = batch_size // hosts, DecodedCache()
    # No crop has more points than its image and its patch's, and every host knows that number.
    slots = max([1, *(item.count for item in mixture.items), *(len(scene.points_xy) for scene in rehearsal_scenes)])
    slots *= 2 if augmentation.crowd_patch_probability else 1

    def fresh(image: DecodedImage, rng: np.random.Generator) -> Crop:
        crop = augmentation(image, rng, stride, with_points)
        if augmentation.crowd_patch_probability and rng.random() < augmentation.crowd_patch_probability:
            crop = covered(crop, cache.read(mixture.draw_crowd(rng)), augmentation, rng)
        for _ in range(rng.poisson(augmentation.empty_patches)):
            crop = covered(crop, cache.read(mixture.draw_nobody(rng)), augmentation, rng)
        return features.encoded(crop) if features else crop

    def fixed(item: PreparedImage, number: int) -> Crop:
        """It does not depend on the seed, so all runs share the features that are kept."""

        def make() -> Crop:
            image = cache.read(item) if number else item.read()  # Many images give only one crop.
            rng = np.random.default_rng([int(item.entry.image_digest, 16), number])
            return augmentation(image, rng, stride, with_points=True)

        name = f"{item.entry.image_digest}-{item.entry.points_digest}-{number}"
        return features.kept(name, make) if features else make()

    def choose(position: int) -> Callable[[], Crop]:
        rng = np.random.default_rng([seed, position])
        if augmentation.rehearsal_probability and rng.random() < augmentation.rehearsal_probability:
            return functools.partial(fresh, rehearsal_scenes[int(rng.integers(len(rehearsal_scenes)))], rng)
        if unlabelled and rng.random() < augmentation.unlabelled_probability:
            return functools.partial(fresh, cache.read(unlabelled[int(rng.integers(len(unlabelled)))]), rng)
        if augmentation.fixed_crops:
            return functools.partial(fixed, *mixture.image_of(order[position], epoch=0))
        item, _ = mixture.image_of(order[position], position // mixture.turns)
        return functools.partial(fresh, cache.read(item), rng)

    def batch(step: int) -> Batch:
        first = start + step * batch_size + host * share
        # Choosing for the whole batch, and only then cropping, keeps each stage's code in the CPU's cache.
        crops = [make() for make in list(map(choose, range(first, first + share)))]
        points = _padded_points(crops, slots) if with_points else ()
        return Batch(np.stack([crop.inputs for crop in crops]), np.stack([crop.people for crop in crops]), *points)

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
