import csv
import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chs_jax import Prediction
from chs_jax.data import datasets
from chs_jax.evaluation.duplicates import find_duplicates
from chs_jax.evaluation.metrics import bootstrap_intervals, count_errors, grid_error, nae
from chs_jax.evaluation.suspects import KINDS, gather_evidence
from chs_jax.weights.folder import write_model
from tests.builders import miniatures
from tests.helpers import crowd, write
from tfds_builders.common.density import density_map

AWKWARD = "=<img src=x onerror=document.title=1>&amp;.png"


def test_errors_by_hand():
    predicted, labelled = np.array([13.0, 16, 2]), np.array([10.0, 20, 0])
    assert count_errors(predicted, labelled) == pytest.approx({"mae": 3, "rmse": (29 / 3) ** 0.5})
    assert nae(predicted, labelled) == pytest.approx(0.25)
    assert nae(predicted, 0 * labelled) is None


def test_the_bootstrap_interval_is_two_standard_errors_wide():
    errors = np.random.default_rng(0).uniform(0, 10, 400)
    margin = 1.96 * errors.std() / 20
    interval = bootstrap_intervals(errors, np.zeros(400))["mae_interval"]
    assert interval == pytest.approx([errors.mean() - margin, errors.mean() + margin], abs=0.04)


def test_game_sees_a_count_that_is_right_but_in_the_wrong_place():
    cells = np.zeros((8, 16), np.float32)
    cells[0, 15] = 1
    assert [grid_error(cells, np.array([[0.6, 0.1]]), level) for level in range(3)] == [0, 0, 2]


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 30))
def test_game_starts_at_the_count_s_error_and_never_falls(rows, columns, heads):
    rng = np.random.default_rng(0)
    cells, fractions_xy = rng.random((rows, columns), np.float32), rng.uniform(-0.1, 1.1, (heads, 2))
    games = [grid_error(cells, fractions_xy, level) for level in range(4)]
    assert games[0] == pytest.approx(abs(cells.sum() - heads), abs=1e-3)
    assert (np.diff(games) > -1e-3).all()


def test_evaluate_agrees_with_training_and_with_predict(chs, demo_run, demo_counter, tmp_path):
    (summary,) = chs("evaluate", "--config=demo", "--model", demo_run, "--json", "--csv", tmp_path / "a.csv").lines
    trained = json.loads((demo_run / "results.json").read_text())
    assert [summary[key] for key in ("mae", "rmse", "images")] == pytest.approx([trained["mae"], trained["rmse"], 30])
    assert summary["heads"]["conv"]["mae"] == pytest.approx(trained["heads"]["conv"]["mae"])
    assert summary["mae"] <= summary["game1"] <= summary["game2"] <= summary["game3"]
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    crowded = sorted(rows, key=lambda row: int(row["labelled"]))[15:]
    assert summary["more_crowded"]["mae"] == pytest.approx(
        np.mean([abs(float(row["error"])) for row in crowded]), abs=1e-2
    )
    first = datasets.prepare("generated_crowds", min_side=128, sigma=4).splits["test"][0]
    assert float(rows[0]["predicted"]) == pytest.approx(demo_counter.predict(first.read().picture()).count, rel=1e-2)


def test_few_images_get_no_interval_and_the_others_are_not_passed_over_in_silence(chs, demo_run):
    flags = ["evaluate", "--config=demo", "--config.data.datasets=generated_crowds/tiny", "--model", demo_run]
    outcome = chs(*flags)
    assert re.search(r"^MAE +[\d.]+ +[\d.]+ +[\d.]+$", outcome.out, re.MULTILINE)
    assert "Left out the labels of 10 images" in outcome.err
    everything = chs(*flags, "--split=all", "--json")
    assert [everything.lines[0][key] for key in ("images", "left_out", "trained_on")] == [13, 0, 9]
    assert everything.lines[0]["mae_interval"]
    assert "trained on 9 of these images" in everything.err


def test_each_data_set_has_its_own_scores(chs, untrained):
    flags = ["evaluate", "--config=demo", "--model", untrained]
    both = [*flags, "--config.data.datasets=generated_crowds,generated_crowds/tiny"]
    by_dataset = chs(*both, "--json").lines[0]["datasets"]
    assert by_dataset["generated_crowds/default"]["mae"] == chs(*flags, "--json").lines[0]["mae"]
    assert by_dataset["generated_crowds/tiny"]["images"] == 3
    assert "generated_crowds/tiny" in chs(*both).out


def test_several_models_are_compared_image_by_image(chs, demo_run, demo_counter, tmp_path):
    write_model(
        dataclasses.replace(demo_counter.model, density_scale=demo_counter.model.density_scale / 2), tmp_path / "double"
    )
    flags = ["evaluate", "--config=demo", *(f"--model={model}" for model in (demo_run, tmp_path / "double", demo_run))]
    first, double, same = chs(*flags, "--json", "--csv", tmp_path / "a.csv").lines[0]["models"]
    assert double["bias"] == pytest.approx(double["mae"], rel=0.02)
    assert double["difference"]["mae"] == pytest.approx(double["mae"] - first["mae"])
    low, high = double["difference"]["mae_interval"]
    assert 0 < low < double["difference"]["mae"] < high
    assert same["difference"] == {"mae": 0, "mae_interval": [0, 0]}
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 1 + 3 * 30
    assert re.search(r"MAE minus the first's +\+[\d.]+ \(\+.*\+0\.0 ", chs(*flags).out)
    assert "give --model once" in chs("predict", "a.jpg", "--model=a", "--model=b").err


def test_nwpu_s_test_split_is_submitted_and_never_scored(chs, untrained, tmp_path):
    flags = ["--config=nwpu", f"--config.data.source={miniatures.nwpu(tmp_path / 'raw')}", "--model", untrained]
    flags.append(f"--config.data.cache={tmp_path}")
    assert "no labelled test images" in chs("evaluate", *flags).err
    assert chs("evaluate", *flags, "--split=validation").out.startswith("2 images")
    assert chs("evaluate", *flags, "--submission", tmp_path / "counts.txt").status == 0
    assert re.fullmatch(r"0005 \d+\.\d+\n0006 \d+\.\d+\n", (tmp_path / "counts.txt").read_text())
    assert "this command did not write it" in chs("evaluate", *flags, "--submission", tmp_path / "raw" / "test.txt").err


@pytest.fixture
def faulty(tmp_path, demo_run):
    """Flags for a folder with one fault of each kind, each in the top-left region of its image."""
    for seed, name in enumerate(["missing.png", "surplus.png", "stray.png", AWKWARD]):
        picture, points_xy = crowd(110, (256, 256), seed + 20)
        corner = (points_xy < 128).all(axis=1)
        points_xy = {
            "missing.png": points_xy[~corner],
            "surplus.png": np.vstack([points_xy, np.random.default_rng(0).uniform(0, 128, (60, 2))]),
            "stray.png": np.vstack([points_xy, [[-5, 9], [200, 200], [200, 200]]]),
        }.get(name, points_xy)
        labels = write(
            tmp_path / "data/train" / f"{name[:-4]}.txt", "\n".join(f"{x:.1f} {y:.1f}" for x, y in points_xy)
        )
        picture.save(labels.with_name(name))
    write(tmp_path / "data/test/copy.txt", "5 5")
    picture.resize((200, 200)).save(tmp_path / "data/test/copy.jpg", quality=60)
    return ["--config=custom", f"--config.data.source={tmp_path / 'data'}", "--model", demo_run, "--split=train"]


def test_the_audit_finds_each_fault(chs, faulty, tmp_path):
    (found,) = chs("audit", *faulty, "--json", "--csv", tmp_path / "suspects.csv").lines
    top = {(row["image"], row["kind"], row["left"], row["top"], row["right"]) for row in found["suspects"][:2]}
    assert top == {(f"train/{kind}.png", kind, 0, 0, 128) for kind in ("missing", "surplus")}
    assert [row["points"] for row in found["repeated"]] == [[[200, 200]]]
    assert [[-5, 9]] in [row["points"] for row in found["outside"]]
    assert found["duplicates"] == [[f"train/{AWKWARD}", "test/copy.jpg"]]
    assert (found["trained_on"], found["caution"]) == (0, None)
    assert len((tmp_path / "suspects.csv").read_text().splitlines()) == len(found["suspects"]) + 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_region_is_suspect_only_if_both_heads_disagree_with_its_labels(kind):
    rng = np.random.default_rng(0)
    others, own = rng.uniform((0, 140), (384, 256), (60, 2)), rng.uniform((150, 24), (232, 104), (16, 2))
    wrong = {"missing": own[:3], "surplus": rng.uniform((140, 10), (240, 110), (50, 2)), "shifted": own + 16}[kind]
    truth, labels_xy = density_map(np.vstack([others, own]), (384, 256), 8), np.vstack([others, wrong])

    def scores(second_head):
        return gather_evidence(Prediction((256, 384), {"a": truth, "b": second_head}), labels_xy, 8).scores()

    both = scores(truth)
    assert np.unravel_index(both.argmax(), both.shape) == (KINDS.index(kind), 0, 1)
    assert scores(density_map(labels_xy, (384, 256), 8)).max() == pytest.approx(0, abs=1e-3)


def test_the_duplicates_in_real_part_a(real_data):
    splits = datasets.splits([datasets.prepare("shanghaitech/part_a", source=real_data / "ShanghaiTech")])
    groups = find_duplicates([item for items in splits.values() for item in items])
    assert [len(group) for group in groups] == [2] * 8
    assert {("train", "IMG_2.jpg"), ("test", "IMG_173.jpg")} in [{(i.split, i.name) for i in group} for group in groups]


def test_the_audit_says_when_the_model_was_trained_on_the_images(chs, demo_run):
    outcome = chs("audit", "--config=demo", "--model", demo_run)
    assert "was trained on 108 of these 120 images" in outcome.err
    assert "Photos that appear more than once: 0" in outcome.out


@pytest.mark.parametrize("command", ["evaluate", "audit"])
def test_a_report_shows_its_pictures_offline_and_keeps_names_as_text(chs, faulty, tmp_path, command):
    assert chs(command, *faulty, "--report", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert html.escape(AWKWARD) in page
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the rest needs Chromium")
    # The report forbids scripts, so this copy drops that rule to ask the browser what it drew.
    drawn = "[...document.images].map(image => +(image.naturalWidth > 0)).join('')"
    probe = f"<script>onload = () => document.body.innerHTML = 'drawn ' + {drawn}</script>"
    write(tmp_path / "probe.html", re.sub("<meta http-equiv.*", probe, page))
    options = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    options += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    shown = subprocess.run(
        [chromium, *options, "--dump-dom", tmp_path / "probe.html"], capture_output=True, text=True, timeout=60
    )
    assert re.search(r"drawn (\d+)<", shown.stdout)[1] == "1" * page.count("<img ")
