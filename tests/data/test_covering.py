import collections
import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import maximum_filter

import chs_jax
from chs_jax.data.augment import Augmentation, Crop
from chs_jax.data.covering import covered
from chs_jax.data.decoded import DecodedImage
from chs_jax.data.mixture import Mixture
from chs_jax.data.pipeline import training_batches
from chs_jax.data.prepared import PreparedImage
from chs_jax.training.plan import plan_run
from tests.helpers import TINY_RUN
from tfds_builders.preparing.records import IndexEntry

RED = (255, 0, 0)


@given(st.integers(1, 20), st.sampled_from([2, 7, 8]), st.integers(4, 300), st.integers(4, 300), st.integers(0, 1000))
def test_the_people_and_points_that_go_are_those_behind_the_patch(cells, stride, width, height, seed):
    side = cells * stride
    centres_xy = (np.indices((cells, cells)).reshape(2, -1).T + 0.5) * stride
    crop = Crop(np.zeros((side, side, 3), np.uint8), np.ones((cells, cells), np.float32), centres_xy)
    white = DecodedImage(np.full((height, width, 3), 255, np.uint8), np.zeros((0, 2)), np.zeros((height, width)))
    pixels, people, points_xy = covered(crop, white, Augmentation(side), np.random.default_rng(seed))

    is_hidden = people == 0
    assert 0 < is_hidden.sum() <= np.ceil(cells / 2) ** 2
    assert np.array_equal(pixels[..., 0] > 0, np.kron(is_hidden, np.ones((stride, stride))))
    assert np.array_equal(points_xy, centres_xy[~is_hidden.T.ravel()])
    assert (crop.inputs.any(), crop.people.all()) == (False, True)


@given(st.integers(0, 1000))
def test_a_patch_brings_its_own_people_and_points_to_where_they_are_seen(seed):
    density = np.zeros((150, 200), np.float32)
    density[20::40, 20::40] = 1
    pixels = np.repeat(np.uint8(255) * maximum_filter(density > 0, 9)[..., None], 3, axis=2)
    crowd = DecodedImage(pixels, np.argwhere(density)[:, ::-1] + 0.5, density)
    empty = Crop(np.zeros((160, 160, 3), np.uint8), np.zeros((40, 40), np.float32), np.zeros((0, 2)))
    pixels, people, points_xy = covered(empty, crowd, Augmentation(160), np.random.default_rng(seed))

    is_near_a_head = maximum_filter(pixels[..., 0] > 0, 3)
    assert is_near_a_head[*points_xy.clip(0, 159).astype(int).T[::-1]].all()
    assert is_near_a_head.reshape(40, 4, 40, 4).any(axis=(1, 3))[people > 1e-4].all()
    # A head on the patch's edge is shared with the outside.
    assert people.sum() == pytest.approx(len(points_xy), abs=np.sqrt(len(points_xy)) + 1)


@pytest.mark.parametrize(
    ("draw", "expected"),
    [(Mixture.draw_nobody, {"rare": 250, "common": 750}), (Mixture.draw_crowd, {"few": 200, "many": 800})],
)
def test_patches_are_drawn_by_their_data_set_s_weight_and_by_their_people(draw, expected):
    items = [
        PreparedImage(dataset, "train", IndexEntry(dataset, heads, 0, 0, 1, "", ""), None, 0)
        for dataset, heads in [("few", 5), ("many", 40), ("rare", 0), ("common", 0)]
    ]
    mixture, rng = Mixture(items, {"few": 4, "many": 2, "rare": 1, "common": 3}), np.random.default_rng(0)
    assert collections.Counter(draw(mixture, rng).dataset for _ in range(1000)) == pytest.approx(expected, abs=50)


def plan_on_plain_images(folder, images, side, settings):
    """`images` gives each one's colour and its row of labels, by its path."""
    for name, (colour, row) in images.items():
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (side, side), colour).save(folder / f"{name}.png")
        (folder / f"{name}.csv").write_text(f"x,y\n{row}")
    own = {"data.datasets": "custom_crowd", "data.source": str(folder)}
    return plan_run(chs_jax.load_config("demo", TINY_RUN | own | settings))


def first_batch(run, **options):
    with contextlib.closing(training_batches(run.mixture, run.augmentation, stride=8, seed=0, **options)) as stream:
        return next(stream)


def test_a_run_covers_its_crops_with_its_own_images_of_nobody(tmp_path):
    images = {"train/a": (0, "5,5"), "train/b": (RED, ""), "val/c": ("blue", "")}
    run = plan_on_plain_images(tmp_path, images, 128, {"data.grey_probability": "0", "data.empty_patches": "1"})
    pixels = first_batch(run, batch_size=400).inputs
    red_shares = (pixels == RED).all(axis=3).mean(axis=(1, 2))
    assert not pixels[..., 2].any()
    assert np.mean(red_shares[red_shares < 1] > 0) == pytest.approx(1 - np.exp(-1), abs=0.1)


def test_a_crop_may_hold_more_points_than_any_image(tmp_path):
    images = {"train/a": (0, "32,32"), "val/b": (RED, "32,32")}
    run = plan_on_plain_images(tmp_path, images, 64, {"data.min_side": "64", "data.crowd_patch_probability": "1"})
    batch = first_batch(run, batch_size=100, with_points=True)
    assert batch.is_person.sum(axis=1).max() == 2
    assert batch.is_person.sum() == pytest.approx(batch.people.sum(), rel=0.1)


def test_patches_of_crowds_are_refused_if_only_held_out_images_have_people(tmp_path):
    images = {"train/a": (0, ""), "val/b": (RED, "32,32")}
    with pytest.raises(chs_jax.InputError, match="needs training images with people"):
        plan_on_plain_images(tmp_path, images, 64, {"data.crowd_patch_probability": "1"})


@pytest.mark.parametrize(
    ("key", "fixed_crops", "cause"),
    [
        ("empty_patches", "false", "nobody in them"),
        ("empty_patches", "true", "0 with fixed_crops"),
        ("crowd_patch_probability", "true", "0 with fixed_crops"),
    ],
)
def test_patches_that_cannot_be_made_are_refused(key, fixed_crops, cause):
    settings = TINY_RUN | {f"data.{key}": "1", "data.fixed_crops": fixed_crops}
    with pytest.raises(chs_jax.InputError, match=cause):
        plan_run(chs_jax.load_config("demo", settings))
