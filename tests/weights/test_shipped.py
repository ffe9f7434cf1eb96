import huggingface_hub.constants
import numpy as np
import pytest
from PIL import Image

import chs_jax
from chs_jax.config.loading import load_config
from chs_jax.config.sections import read
from chs_jax.model.network import architecture
from chs_jax.predict.tiles import Tiling, bucket
from chs_jax.weights.locate import SHIPPED, open_model
from chs_jax.weights.zoom import Zoom
from tests.helpers import crowd, save_crowd
from tfds_builders.annotations import arrays
from tfds_builders.common.sources import list_files


@pytest.fixture(scope="module")
def bundled():
    return chs_jax.load()


@pytest.mark.parametrize(("name", "config_name"), [("bundled", "compact"), ("accurate", "accurate")])
def test_it_is_small_has_a_range_and_is_what_its_config_trains(name, config_name):
    model, config = open_model(name), load_config(config_name)
    assert sum(path.stat().length for path in SHIPPED[name].iterdir()) < 10e6
    assert architecture(model.network) == config.model.to_dict()
    assert (model.zoom, model.terms) == (read(Zoom, config), config.licence)
    assert model.calibration.interval(500)[0] < 500 < model.calibration.interval(500)[1]


@pytest.mark.parametrize("colour", ["black", "white", "grey", "skyblue", "darkgreen", "red"])
@pytest.mark.parametrize("size_wh", [(1, 1), (640, 480)])
def test_a_blank_frame_counts_nobody(bundled, colour, size_wh):
    assert bundled.predict(Image.new("RGB", size_wh, colour)).count < 0.5


@pytest.mark.parametrize("size_wh", [(320, 240), (640, 480), (640, 360), (1280, 720), (1920, 1080), (4032, 3024)])
def test_a_camera_s_usual_sizes_are_counted_without_padding(size_wh):
    model = open_model("bundled")
    width, height = model.zoom.sizes(model.resize_rule.size_for(size_wh))[0]
    tile_hw = tuple(span.pixels.stop - span.pixels.start for span in Tiling.of(model.network, (height, width)).tiles[0])
    assert bucket(tile_hw) == tile_hw


def test_a_dark_noisy_frame_counts_nobody(bundled):
    assert bundled.predict(np.random.default_rng(0).normal(30, 4, (480, 640, 3)).astype(np.uint8)).count < 0.5


def test_it_counts_a_crowd(bundled):
    """This pins the weights: the figure is their own count of these drawn people, not the true one."""
    prediction = bundled.predict(crowd(160)[0])
    assert prediction.count == pytest.approx(37.4, rel=0.01)
    assert min(prediction.head_counts.values()) > 0.5 * prediction.count


def test_greyscale_crowds_of_thousands_from_another_data_set(bundled, real_data):
    labels = [file for file in list_files(real_data / "samples" / "ucf_cc_50") if file.path.suffix == ".mat"]
    ratios = [
        bundled.predict(str(file).replace("_ann.mat", ".jpg")).count / len(arrays.read_points(file)) for file in labels
    ]
    assert len(ratios) == 3
    assert np.median(ratios) == pytest.approx(1, abs=0.4)


@pytest.mark.slow
def test_the_accurate_model_counts_a_crowd_and_no_blank_frame(optimising_compiler):
    """As for the bundled model, the figure pins the weights."""
    pytest.importorskip("transformers", reason="downloads DINOv2, as the tests that need transformers do")
    accurate = chs_jax.load("accurate")
    assert accurate.predict(crowd(160)[0]).count == pytest.approx(64.3, rel=0.01)
    assert accurate.predict(Image.new("RGB", (64, 64), "skyblue")).interval[0] == 0


def test_without_a_network_the_accurate_model_says_what_to_fetch(chs, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    message = chs("predict", save_crowd(tmp_path / "a.png"), "--model=accurate").err
    assert "facebook/dinov2-small/resolve/ed25f3a" in message
    assert "--encoder-weights=FILE" in message
