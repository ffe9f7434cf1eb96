import dataclasses
import itertools

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from chs_jax.data import cache as caching
from chs_jax.data import datasets
from chs_jax.data.augment import Augmentation
from chs_jax.data.cache import DecodedCache
from chs_jax.data.decoded import DecodedImage
from chs_jax.data.mixture import Mixture
from chs_jax.data.pipeline import training_batches
from tfds_builders.common.hold_out import exact_tenth


def labelled(pixels, density, points_xy=()):
    return DecodedImage(pixels, np.reshape(points_xy, (-1, 2)), density)


def bright_where_dense(size_wh, seed=0):
    """An image whose red channel is its density, so that any misalignment between the two shows."""
    blocks = np.random.default_rng(seed).integers(0, 255, (12, 12), np.uint8)
    red = Image.fromarray(blocks).resize(size_wh, Image.Resampling.BILINEAR)
    image = Image.merge("RGB", [red, *[Image.new("L", size_wh)] * 2])
    return labelled(np.asarray(image), np.asarray(red, np.float32))


def crop_of(image, side, scale=1, seed=0, stride=4, **settings):
    return Augmentation(side, scale, scale, **settings)(image, np.random.default_rng(seed), stride, with_points=True)


@given(st.integers(64, 200), st.integers(64, 200), st.floats(0.5, 2), st.integers(0, 100))
def test_the_target_follows_the_pixels_and_keeps_its_sum(width, height, scale, seed):
    pixels, people, _ = crop_of(bright_where_dense((width, height)), 64, scale, seed, grey_probability=0)
    used_scale = scale if min(width, height) * scale >= 64 else 1
    brightness = pixels[..., 0].reshape(16, 4, 16, 4).sum((1, 3)) / used_scale**2
    assert np.abs(people - brightness).mean() < 0.03 * people.mean()
    assert people.sum() == pytest.approx(brightness.sum(), rel=0.01)


@pytest.mark.parametrize("side", [16, 2048, 2064])
def test_a_plain_crop_of_a_whole_image_is_that_image(side):
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    image = labelled(pixels, np.zeros((side, side), np.float32))
    assert np.array_equal(crop_of(image, side, grey_probability=0, flip_probability=0).inputs, pixels)


def test_grey_and_flipped_crops_are_as_common_as_in_the_paper():
    image = bright_where_dense((32, 32))
    crops = [crop_of(image, 32, seed=seed, stride=1) for seed in range(1000)]
    assert np.mean([crop.inputs[..., 1].any() for crop in crops]) == pytest.approx(0.12, abs=0.03)
    assert np.mean([np.allclose(crop.people, image.density[:, ::-1]) for crop in crops]) == pytest.approx(0.5, abs=0.05)


@given(st.integers(0, 199), st.integers(0, 119), st.floats(0.6, 2), st.integers(0, 100), st.sampled_from([32, 128]))
def test_a_crop_around_a_person_holds_that_person_s_pixel_density_and_point(x, y, scale, seed, side):
    points_xy = [(x + 0.5, y + 0.5), (x, 121)]  # The second is outside the image, though not outside its padding.
    image = labelled(np.zeros((120, 200, 3), np.uint8), np.zeros((120, 200), np.float32), points_xy)
    image.density[y, x], image.pixels[y, x] = 1, 255
    pixels, people, (point_xy,) = crop_of(image, side, scale, seed, stride=1, person_probability=1)
    assert people.sum() > 0.05
    assert pixels.any()
    assert np.add(scipy.ndimage.center_of_mass(people), 0.5)[::-1] == pytest.approx(point_xy, abs=0.8)


def test_an_image_with_nobody_still_gives_a_crop():
    image = labelled(np.zeros((64, 64, 3), np.uint8), np.zeros((64, 64), np.float32))
    assert not crop_of(image, 32, person_probability=1).people.any()


def test_an_image_smaller_than_the_crop_is_padded():
    image = bright_where_dense((20, 50))
    pixels, people, _ = crop_of(image, 64)
    assert pixels.shape == (64, 64, 3)
    assert people.sum() == pytest.approx(image.density.sum(), rel=1e-5)


def test_blank_crops_have_nobody_in_them():
    image = dataclasses.replace(bright_where_dense((32, 32)), points_xy=np.ones((5, 2)))
    pixels, people, points_xy = crop_of(image, 32, blank_probability=1)
    assert (pixels.shape, people.shape, people.any(), len(points_xy)) == ((32, 32, 3), (8, 8), False, 0)


@pytest.fixture(scope="module")
def splits():
    return datasets.splits([datasets.prepare("generated_crowds/tiny", min_side=128, sigma=4)])


def stream(items, batches, augmentation=None, **settings):
    source = training_batches(
        Mixture(items), augmentation or Augmentation(32), stride=4, **{"seed": 0, "batch_size": 4} | settings
    )
    return np.stack([batch.people for batch in itertools.islice(source, batches)])


def test_a_tenth_of_training_is_held_out(splits):
    assert {split: len(items) for split, items in splits.items()} == {"train": 9, "validation": 1, "test": 3}
    names = [item.name for item in splits["train"] + splits["validation"]]
    assert exact_tenth(names[::-1]) == {splits["validation"][0].name}


def test_every_epoch_visits_each_image_once_in_a_new_order(splits):
    whole_images = Augmentation(256, 1, 1)
    first, second = stream(splits["train"], 2, whole_images, batch_size=9).sum((2, 3)).round().tolist()
    assert sorted(first) == sorted(second) == sorted(item.count for item in splits["train"])
    assert first != second


def test_resuming_and_sharing_out_give_the_same_stream(splits):
    whole = stream(splits["train"], 6)
    assert np.array_equal(stream(splits["train"], 3, start=12), whole[3:])
    shares = [stream(splits["train"], 6, host=host, hosts=2) for host in (0, 1)]
    assert np.array_equal(np.concatenate(shares, axis=1), whole)
    assert not np.array_equal(stream(splits["train"], 6, seed=1), whole)


def test_images_read_the_same_from_the_cache_and_past_its_capacity(splits):
    cache = DecodedCache(capacity=1_000_000)
    for item in splits["train"] * 2:
        example, cached = item.read(), cache.read(item)
        assert np.array_equal(cached.pixels, example.picture())
        assert np.array_equal(cached.density, example.density)
    assert len(cache._stored) == 2


def test_the_caches_on_one_node_share_half_of_the_free_space(splits, monkeypatch):
    caches, space = [], 4_000_000
    monkeypatch.setattr(caching, "_free_bytes", lambda: space - sum(cache._used for cache in caches))
    caches += [DecodedCache() for _ in range(4)]
    for item, cache in itertools.product(splits["train"], caches):
        assert np.array_equal(cache.read(item).pixels, item.read().picture())
    assert 0.4 * space < sum(cache._used for cache in caches) <= 0.5 * space


def test_a_batch_has_a_slot_for_every_person_in_its_crops(splits):
    settings = {"stride": 16, "seed": 0, "batch_size": 9, "with_points": True}
    batch = next(training_batches(Mixture(splits["train"]), Augmentation(256, 1, 1), **settings))
    assert batch.is_person.sum(axis=1).tolist() == batch.people.sum(axis=(1, 2)).round().tolist()
    assert batch.points_xy.shape == (9, max(item.count for item in splits["train"]), 2)
