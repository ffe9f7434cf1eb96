"""0.1.0.tar.gz holds what that release wrote: a model folder, a fine-tune that was stopped, and prepared data."""

import shutil
import tarfile
from pathlib import Path

import pytest

import chs_jax
from chs_jax.data import datasets

FINE_TUNE = ["--config=custom", "--config.data.source=photos", "--config.init_from=model", "--config.batch_size=4"]


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("model", "count"), [("model", 2.15077), ("workdir", 2.61229)])
def test_its_models_count_as_they_did(model, count):
    assert chs_jax.load(model, precision="float32").predict("photos/0.jpg").count == pytest.approx(count, rel=1e-3)


@pytest.mark.slow
def test_its_run_resumes_with_its_own_recipe_and_without_its_starting_model(chs):
    shutil.rmtree("model")
    outcome = chs(*FINE_TUNE, "--config.data.crop=32", "--config.epochs=10", "--workdir=workdir")
    assert "at step 6" in outcome.err
    assert outcome.lines[0]["selected_on"] == "validation"


@pytest.mark.slow
def test_its_model_folder_can_be_fine_tuned(chs):
    (results,) = chs(*FINE_TUNE, "--workdir=new").lines
    assert results["mae"] < results["before"]["mae"]
    assert chs_jax.load("new").model.settings["data.crop"] == 48


def test_its_prepared_data_opens_without_the_raw_files():
    first, second = datasets.prepare("shanghaitech/part_a", cache="prepared", min_side=32).splits["test"]
    assert (first.count, second.count, first.read().size_wh) == (5, 0, (64, 48))
    assert first.read().density.sum() == pytest.approx(4, rel=1e-3)
