import dataclasses
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chs_jax
from chs_jax.predict.heatmap import count_in_words
from chs_jax.weights.calibration import MIN_IMAGES, Bounds, Calibration
from chs_jax.weights.folder import write_model
from tests.helpers import read_csv, save_crowd, tiny_flags


@pytest.mark.parametrize("images", [MIN_IMAGES, 39, 200])
def test_the_range_holds_the_truth_nine_times_in_ten(images):
    rng, held = np.random.default_rng(0), []
    for _ in range(2000):
        counted = rng.lognormal(4, 1.5, images + 1)
        labelled = rng.poisson(counted * rng.lognormal(0, 0.2, images + 1))
        low, high = Calibration.of(counted[1:], labelled[1:]).interval(counted[0])
        held.append(low <= labelled[0] <= high)
    assert 0.88 < np.mean(held) < 0.94  # Rounding to whole people adds a little.


def test_many_easy_pictures_do_not_narrow_the_range_of_crowds():
    rng = np.random.default_rng(0)
    counted = np.concatenate([rng.uniform(0, 1, 900), rng.lognormal(6, 0.5, 2100)])
    labelled = np.round(counted * rng.lognormal(0, 0.2, 3000))
    calibration = Calibration.of(counted[:1000], labelled[:1000])
    low, high = np.transpose([calibration.interval(count) for count in counted[1000:]])
    assert np.mean((low <= labelled[1000:]) & (labelled[1000:] <= high)) == pytest.approx(0.9, abs=0.07)
    assert calibration.interval(0.2) in [(0, 0.2), (0, 1)]


def test_too_few_images_give_no_range():
    assert Calibration.of([5.0] * (MIN_IMAGES - 1), [5] * (MIN_IMAGES - 1)) is None


@given(st.floats(0, 1e5), st.floats(0.1, 10))
def test_the_range_holds_the_count_itself_however_biased_the_model(count, bias):
    low, high = Calibration.of(bias * np.arange(100, 130), np.arange(100, 130)).interval(count)
    assert 0 <= low <= count <= high


@pytest.mark.parametrize(
    ("count", "interval", "words"),
    [
        (2410.4, (1749, 3551), ("About 2,400 people", "likely 1,700 to 3,600")),
        (1.2, (0.3, 2.4), ("About 1 person", "likely 0 to 3")),
        (253.8, None, ("254 people", "")),
    ],
)
def test_a_heat_map_claims_no_more_digits_than_it_knows(count, interval, words):
    assert count_in_words(count, interval) == words


def test_the_range_reaches_every_output(chs, counter, tmp_path):
    picture = save_crowd(tmp_path / "a.png")
    assert counter.predict(picture).interval is None
    write_model(
        dataclasses.replace(counter.model, calibration=Calibration((Bounds(50, 0.9, 1.5),))), tmp_path / "model"
    )
    result = chs_jax.load(tmp_path / "model").predict(picture)
    assert result.interval[1] == round(1.5 * result.count + 5)
    for _ in range(2):
        (line,) = chs("predict", picture, f"--model={tmp_path / 'model'}", "--json", f"--csv={tmp_path}/a.csv").lines
    (row,) = read_csv(tmp_path / "a.csv")
    assert line["interval"] == list(result.interval)
    assert [float(row["interval_low"]), float(row["interval_high"])] == pytest.approx(result.interval, abs=1e-3)


@pytest.mark.parametrize(("high_ratio", "share"), [(1, 0), (100, 1)])
def test_evaluating_says_how_often_the_range_holds(chs, counter, tmp_path, high_ratio, share):
    too_low = dataclasses.replace(
        counter.model, density_scale=1e9, calibration=Calibration((Bounds(0, 1, high_ratio),))
    )
    write_model(too_low, tmp_path)
    flags = ["evaluate", "--config=demo", "--config.data.datasets=generated_crowds/tiny", f"--model={tmp_path}"]
    assert chs(*flags, "--json").lines[0]["coverage"] == share
    assert re.search(f"within the 90% range +{share:.0%}", chs(*flags).out)


def test_a_run_is_calibrated_where_enough_images_are_held_out(chs, tmp_path, unbroken):
    assert chs_jax.load(unbroken).model.calibration is None
    assert chs(*tiny_flags(tmp_path, data__datasets="generated_crowds", select_on="none", epochs=1)).status == 0
    stored = json.loads((tmp_path / "model" / "model.json").read_text())["calibration"]
    assert chs_jax.load(tmp_path).model.calibration == Calibration(tuple(Bounds(**group) for group in stored))
