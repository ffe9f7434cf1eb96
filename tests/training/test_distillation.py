"""A teacher labels the images that have no labels."""

import contextlib
import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

import chs_jax
from chs_jax.data.pipeline import training_batches
from chs_jax.training.plan import plan_run
from chs_jax.weights.folder import Model, write_model
from tests.helpers import TINY_NETWORK, TINY_RUN, random_variables, save_image, tiny_flags, write
from tfds_builders.preparing.records import short_digest

RED = (250, 0, 0)


@pytest.fixture
def taught(tmp_path):
    """The settings of a run with a teacher and one red, unlabelled image."""
    network = chs_jax.CHSNet(**TINY_NETWORK)
    write_model(Model(network, random_variables(network)), tmp_path / "teacher")
    (tmp_path / "frames").mkdir()
    Image.new("RGB", (96, 64), RED).save(tmp_path / "frames/red.png")
    return {"teacher": str(tmp_path / "teacher"), "data.unlabelled": str(tmp_path / "frames")}


def plan(settings):
    return plan_run(chs_jax.load_config("demo", TINY_RUN | settings))


@pytest.mark.parametrize("more", [{}, {"data.first_side": "48", "data.person_probability": "1"}])
def test_unlabelled_images_give_their_share_of_the_crops_and_are_not_taken_for_empty(taught, more):
    run = plan(taught | more | {"data.grey_probability": "0", "data.blank_probability": "0"})
    stream = training_batches(
        run.mixture, run.augmentation, stride=8, seed=0, batch_size=50, unlabelled=run.unlabelled_items
    )
    with contextlib.closing(stream):
        crops = [crop for batch in itertools.islice(stream, 4) for crop in zip(batch.inputs, batch.people, strict=True)]
    is_red = [bool((pixels == RED).all()) for pixels, _ in crops]
    assert np.mean(is_red) == pytest.approx(0.5, abs=0.1)
    assert [np.isnan(people).mean() for _, people in crops] == is_red


def test_copies_of_labelled_images_are_left_out_so_that_held_out_ones_stay_unseen(taught, tmp_path):
    for number, split in enumerate(["train", "val", "test"]):
        save_image(tmp_path / f"own/{split}/{split}.jpg", (64 + number, 48))
        write(tmp_path / f"own/{split}/{split}.csv", "x,y\n5,5\n")
    shutil.copytree(tmp_path / "own", tmp_path / "frames/copies")
    settings = taught | {"data.datasets": "custom_crowd", "data.source": str(tmp_path / "own")}
    assert [item.name for item in plan(settings).unlabelled_items] == ["red.png"]
    with pytest.raises(chs_jax.InputError, match=r"every image in .* is also in data\.source"):
        plan(settings | {"data.unlabelled": str(tmp_path / "own")})


def test_unlabelled_images_need_a_teacher_and_a_folder_that_has_some(taught, tmp_path):
    with pytest.raises(chs_jax.InputError, match="needs a teacher"):
        plan(taught | {"teacher": ""})
    with pytest.raises(chs_jax.InputError, match="Found no images in"):
        plan(taught | {"data.unlabelled": taught["teacher"]})


@pytest.mark.slow
def test_a_run_remembers_its_unlabelled_images(chs, taught, tmp_path):
    flags = tiny_flags(tmp_path / "run", epochs=2, **taught)
    assert chs(*flags).status == 0
    assert short_digest((tmp_path / "frames/red.png").read_bytes()) in chs_jax.load(tmp_path / "run").model.trained_on
    save_image(tmp_path / "frames/new.jpg")
    assert "data.unlabelled has" in chs(*flags).err
