import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chs_jax
from chs_jax.data.decoded import DecodedImage
from chs_jax.training.plan import plan_run
from chs_jax.weights.folder import write_model
from chs_jax.weights.zoom import Zoom, crowding
from tests.helpers import TINY_RUN, crowd

sides = st.integers(1, 5000)


@given(sides, sides)
def test_the_sizes_rise_to_the_whole_picture_and_cost_a_bounded_multiple_of_it(width, height):
    sizes = Zoom(768).sizes((width, height))
    areas = np.prod(sizes, axis=1)
    assert sizes[-1] == (width, height)
    assert min(sizes[0]) == (768 if min(width, height) > 960 else min(width, height))
    assert list(areas) == sorted(set(areas))
    assert areas.sum() < 2.2 * width * height
    assert Zoom().sizes((width, height)) == [(width, height)]


@pytest.mark.parametrize("grid_hw", [(30, 40), (75, 100), (600, 800)])
def test_crowding_is_that_of_the_crowd_and_not_of_the_empty_places(grid_hw):
    people = np.zeros(grid_hw)
    people[:, : grid_hw[1] // 4] = 1
    assert crowding(people * 1200 / people.sum(), (800, 600)) == pytest.approx(100, rel=0.01)
    assert crowding(0 * people, (800, 600)) == 0


@pytest.mark.parametrize(("people", "size_wh"), [(100, (1024, 768)), (2500, (1536, 1152)), (9000, (2731, 2048))])
def test_a_street_is_counted_small_and_a_stadium_large(people, size_wh):
    assert Zoom(768).choose((2731, 2048), lambda _: np.full((50, 50), people / 2500)) == size_wh


def test_only_a_small_and_crowded_picture_is_enlarged_and_only_for_counting():
    zoom, crowded = Zoom(768, enlarge_crowded=True), np.full((512, 640), 0.01, np.float32)
    assert zoom.choose((640, 512), lambda _: crowded) == (960, 768)
    assert zoom.choose((640, 512), lambda _: crowded / 100) == (640, 512)
    assert (zoom.sizes((1024, 700)), zoom.sizes((4096, 2))) == ([(1024, 700)], [(4096, 2), (6144, 3)])
    image = DecodedImage(np.zeros((512, 640, 3), np.uint8), np.zeros((0, 2)), crowded)
    assert image.at_working_size(zoom) is image


@pytest.mark.parametrize(("max_crowding", "rows"), [(1e9, 128), (1e-9, 256)])
def test_a_stored_model_counts_at_the_size_that_it_chooses(counter, tmp_path, max_crowding, rows):
    write_model(dataclasses.replace(counter.model, zoom=Zoom(128, max_crowding)), tmp_path)
    picture = crowd(60, (256, 256))[0]
    result = chs_jax.load(tmp_path, precision="float32").predict(picture)
    assert result.density.shape == (256, 256)
    assert np.array_equal(result.cells, counter.predict(picture.resize((rows, rows))).cells)


def test_training_sees_images_at_the_size_that_counting_will_choose_and_fine_tuning_goes_on_so(counter, tmp_path):
    run = plan_run(chs_jax.load_config("demo", TINY_RUN | {"data.first_side": "64", "data.max_crowding": "1e9"}))
    small, whole = run.train_items[0].read(), dataclasses.replace(run.train_items[0], zoom=None).read()
    assert min(small.size_wh) == 64 < min(run.scored_items[0].read().size_wh)
    assert small.density.sum() == pytest.approx(whole.density.sum())
    assert small.points_xy / small.size_wh == pytest.approx(whole.points_xy / whole.size_wh)
    write_model(dataclasses.replace(counter.model, zoom=run.model({}).zoom), tmp_path)
    assert chs_jax.load_config("custom", {"init_from": str(tmp_path)}).data.first_side == 64
