import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from chs_jax import InputError, Prediction
from chs_jax.predict.heatmap import draw_heatmap
from chs_jax.predict.regions import read_regions
from tests.helpers import crowd, write
from tfds_builders.common.density import density_map

RANDOM = Prediction((90, 130), {"conv": np.random.default_rng(0).random((23, 33), np.float32)})


@given(st.floats(1, 129), st.floats(1, 89), st.sampled_from([0, 40]))
def test_regions_that_tile_the_picture_add_up(x, y, margin):
    corners = [(-margin, -margin), (130 + margin, -margin), (130 + margin, 90 + margin), (-margin, 90 + margin)]
    triangles = [[corners[index - 1], corners[index], (x, y)][:: (-1) ** index] for index in range(4)]
    assert sum(map(RANDOM.count_in, triangles)) == pytest.approx(RANDOM.count, rel=1e-6)


def test_a_region_holds_the_people_under_it():
    l_shape = [(10, 20), (70, 20), (70, 40), (30, 40), (30, 80), (10, 80)]
    under = RANDOM.density[20:40, 10:70].sum() + RANDOM.density[40:80, 10:30].sum()
    assert RANDOM.count_in(l_shape) == pytest.approx(under, rel=1e-5)
    with pytest.raises(InputError, match="covers no part of the 130x90 picture"):
        RANDOM.count_in([(200, 0), (300, 0), (250, 50)])
    even = Prediction((90, 130), {"conv": np.ones((9, 13), np.float32)})
    assert even.count_in([(3, 7), (103, 7), (50, 67)]) == pytest.approx(100 * 60 / 2 / 100)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": [[0, 0], [9, 9]]}', "region 'a' must be a list of 3"),
        ('{"a": [[0, 0], [9, 9], [NaN, 0]]}', "region 'a' must be"),
        ('{"a": [[0, 0], [9, 9], [9, 0], [0, 9]]}', "crosses itself"),
        ('{"a": [[0, 0], [0.5, 0], [1, 1]]}', "not fractions"),
        ('{"a": [[0, 0], [5, 5], [10, 10], [10, 0], [5, 5], [0, 10]]}', "crosses itself"),
        ('{"a": [[0, 0], [9, 0], [9, 9]], "b": [[0, 0], [1.02, 0], [1, 1]]}', "region 'b' .* not fractions"),
        ('{"a": [], "a": []}', "appears twice"),
        ("[[0, 0], [9, 0], [9, 9]]", "expected an object"),
        ('{"a": ', "cannot be read as JSON"),
    ],
)
def test_faulty_regions_are_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"regions\.json.*{message}"):
        read_regions(write(tmp_path / "regions.json", content))


@given(st.floats(0, 0.3))
def test_there_are_as_many_points_as_the_rounded_count(scale):
    prediction = Prediction(RANDOM.size_hw, {"conv": RANDOM.cells * scale})
    assert prediction.points_xy.shape == (round(prediction.count), 2)
    assert ((prediction.points_xy >= 0) & (prediction.points_xy <= (130, 90))).all()


def test_points_land_on_the_heads():
    heads = np.random.default_rng(0).uniform(10, 390, (40, 2)) * (1.5, 1)
    prediction = Prediction((800, 1200), {"conv": density_map(heads, (600, 400), sigma=3)})
    distances, _ = KDTree(prediction.points_xy).query(2 * heads)
    assert np.mean(distances < 6) > 0.85


def test_a_heat_map_colours_the_crowd_alone_and_leaves_the_picture_as_it_was():
    picture, _ = crowd(size_wh=(640, 480))
    before = np.asarray(picture).copy()
    prediction = Prediction((480, 640), {"conv": density_map(np.array([[100.0, 300.0]] * 9), (640, 480))})
    drawn = np.asarray(draw_heatmap(picture, prediction))
    changed = np.argwhere((drawn[:480] != before).any(axis=2))
    assert changed.mean(axis=0) == pytest.approx((300, 100), abs=2)
    assert len(drawn) > 480
    assert np.array_equal(picture, before)
