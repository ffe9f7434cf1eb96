import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from chs_jax.data import datasets, decoded
from chs_jax.data.augment import Augmentation
from chs_jax.data.decoded import Decoded, DecodedCache
from chs_jax.data.pipeline import training_batches


def bright_where_dense(size_wh, seed=0):
    """An example whose red channel is its density, so that any misalignment between the two shows."""
    blocks = np.random.default_rng(seed).integers(0, 255, (12, 12), np.uint8)
    red = Image.fromarray(blocks).resize(size_wh, Image.Resampling.BILINEAR)
    image = Image.merge("RGB", [red, *[Image.new("L", size_wh)] * 2])
    return Decoded(np.asarray(image), np.asarray(red, np.float32))


@given(st.integers(64, 200), st.integers(64, 200), st.floats(0.5, 2), st.integers(0, 100))
def test_the_target_follows_the_pixels_and_keeps_its_sum(width, height, scale, seed):
    augment = Augmentation(64, 4, min_scale=scale, max_scale=scale, grey_probability=0)
    pixels, people = augment(bright_where_dense((width, height)), np.random.default_rng(seed))
    used_scale = scale if min(width, height) * scale >= 64 else 1
    brightness = pixels[..., 0].reshape(16, 4, 16, 4).sum((1, 3)) / used_scale**2
    assert np.abs(people - brightness).mean() < 0.03 * people.mean()
    assert people.sum() == pytest.approx(brightness.sum(), rel=0.01)


@pytest.mark.parametrize("side", [16, 2048, 2064])
def test_a_plain_crop_of_a_whole_image_is_that_image(side):
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    plain = Augmentation(side, 16, 1, 1, grey_probability=0, flip_probability=0)
    assert np.array_equal(
        plain(Decoded(pixels, np.zeros((side, side), np.float32)), np.random.default_rng(0))[0], pixels
    )


def test_grey_and_flipped_crops_are_as_common_as_in_the_paper():
    example, rng = bright_where_dense((32, 32)), np.random.default_rng(0)
    crops = [Augmentation(32, 1, 1, 1)(example, rng) for _ in range(1000)]
    assert np.mean([pixels[..., 1].any() for pixels, _ in crops]) == pytest.approx(0.12, abs=0.03)
    assert np.mean([np.allclose(people, example.density[:, ::-1]) for _, people in crops]) == pytest.approx(
        0.5, abs=0.05
    )


@given(st.integers(0, 199), st.integers(0, 119), st.floats(0.6, 2), st.integers(0, 100))
def test_a_crop_around_a_person_holds_that_person(x, y, scale, seed):
    example = Decoded(np.zeros((120, 200, 3), np.uint8), np.zeros((120, 200), np.float32))
    example.density[y, x], example.pixels[y, x] = 1, 255
    pixels, people = Augmentation(32, 4, scale, scale, person_probability=1)(example, np.random.default_rng(seed))
    assert people.sum() > 0.05
    assert pixels.any()


def test_an_image_with_nobody_still_gives_a_crop():
    example = Decoded(np.zeros((64, 64, 3), np.uint8), np.zeros((64, 64), np.float32))
    assert not Augmentation(32, 4, person_probability=1)(example, np.random.default_rng(0))[1].any()


def test_an_image_smaller_than_the_crop_is_padded():
    example = bright_where_dense((20, 50))
    pixels, people = Augmentation(64, 4, 1, 1)(example, np.random.default_rng(0))
    assert pixels.shape == (64, 64, 3)
    assert people.sum() == pytest.approx(example.density.sum(), rel=1e-5)


@pytest.fixture(scope="module")
def splits():
    return datasets.splits([datasets.prepare("generated_crowds/tiny", min_side=128, sigma=4)])


def stream(items, batches, augmentation=None, **settings):
    source = training_batches(items, augmentation or Augmentation(32, 4), **{"seed": 0, "batch_size": 4} | settings)
    return np.stack([batch.people for batch in itertools.islice(source, batches)])


def test_a_tenth_of_training_is_held_out(splits):
    assert {split: len(items) for split, items in splits.items()} == {"train": 9, "validation": 1, "test": 3}
    _, held_out = datasets.hold_out_tenth((splits["train"] + splits["validation"])[::-1])
    assert held_out == splits["validation"]


def test_every_epoch_visits_each_image_once_in_a_new_order(splits):
    whole_images = Augmentation(256, 16, 1, 1)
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
        assert np.array_equal(cached.pixels, example.image)
        assert np.array_equal(cached.density, example.density)
    assert len(cache._stored) == 2


def test_the_caches_on_one_node_share_half_of_the_free_space(splits, monkeypatch):
    caches, space = [], 4_000_000
    monkeypatch.setattr(decoded, "_free_bytes", lambda: space - sum(cache._used for cache in caches))
    caches += [DecodedCache() for _ in range(4)]
    for item, cache in itertools.product(splits["train"], caches):
        assert np.array_equal(cache.read(item).pixels, item.read().image)
    assert 0.4 * space < sum(cache._used for cache in caches) <= 0.5 * space


def test_blank_crops_have_nobody_in_them():
    pixels, people = Augmentation(32, 4, blank_probability=1)(bright_where_dense((64, 64)), np.random.default_rng(0))
    assert (pixels.shape, people.shape, people.any()) == ((32, 32, 3), (8, 8), False)
