import dataclasses

import jax
import numpy as np
import pytest

import chs_jax
from chs_jax.model.encoders import BUILT_IN
from chs_jax.model.variables import encoder_shapes
from chs_jax.predict import tiles
from chs_jax.weights.folder import Model
from chs_jax.weights.mask import Mask
from chs_jax.weights.zoom import Zoom, crowding
from tests.helpers import TINY_NETWORK, crowd, random_variables, relative_error, write
from tfds_builders.images import ResizeRule

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from chs_jax.export.onnx_file import as_onnx  # noqa: E402
from chs_jax.export.translator import Graph  # noqa: E402


def assert_counts_as_the_counter_does(model, size_wh, tolerance=1e-4):
    picture, exported = crowd(60, size_wh)[0], as_onnx(model, size_wh, "tested")
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    count, density = session.run(None, {"image": np.asarray(picture)})
    expected = chs_jax.Counter(model, precision="float32").predict(picture)
    assert count == pytest.approx(expected.count, rel=tolerance)
    assert relative_error(density, expected.cells) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("encoder", BUILT_IN)
def test_every_encoder(encoder):
    network = chs_jax.CHSNet(**TINY_NETWORK | {"encoder": encoder, "stride": 2, "head_width": 4, "neck_size": 1})
    model = Model(network, random_variables(network), resize_rule=ResizeRule(1))
    if "encoder" not in model.variables["params"]:
        rng = np.random.default_rng(0)
        frozen = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32) / 20, encoder_shapes(network))
        model = dataclasses.replace(model, frozen=frozen)
    assert_counts_as_the_counter_does(model, (250, 131))


@pytest.mark.parametrize("size_wh", [(100, 75), (150, 200), (900, 500)], ids=["enlarged", "portrait", "shrunk"])
def test_resizing_is_inside_the_graph(counter, size_wh):
    model = dataclasses.replace(counter.model, resize_rule=ResizeRule(128, 160))
    assert_counts_as_the_counter_does(model, size_wh, tolerance=2e-3)


def test_so_are_tiles_and_the_mask(counter, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_TILE", 256)
    mask = Mask.of(np.tile(np.arange(300) < 170, (130, 1)))
    assert_counts_as_the_counter_does(dataclasses.replace(counter.model, mask=mask), (300, 130))


@pytest.mark.parametrize("share_of_limit", [0.99, 1.01, 1000])
def test_the_graph_chooses_the_working_size_as_the_counter_does(counter, share_of_limit):
    first_pass = counter.predict(crowd(60, (256, 256))[0].resize((128, 128)))
    zoom = Zoom(128, float(crowding(first_pass.cells, (128, 128)) / share_of_limit))
    assert_counts_as_the_counter_does(dataclasses.replace(counter.model, zoom=zoom), (256, 256), tolerance=2e-3)


def test_an_unknown_primitive_is_refused_by_name():
    with pytest.raises(chs_jax.InputError, match="'cumsum'"):
        Graph().trace(jax.numpy.cumsum, "image", (3,))


@pytest.mark.slow
def test_the_bundled_model_s_file_counts_alike_and_states_its_terms(chs, tmp_path):
    # Its count of these faint figures moves by several percent if the enlarging rounds otherwise than Pillow's.
    crowd(60, seed=2023)[0].save(tmp_path / "a.jpg")
    picture = chs_jax.read_image(tmp_path / "a.jpg")
    for _ in range(2):
        assert chs("export", "--size=256x192", f"--out={tmp_path / 'a.onnx'}").status == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert session.run(["count"], {"image": np.asarray(picture)})[0] == pytest.approx(
        chs_jax.load(precision="float32").predict(picture).count, rel=0.005
    )
    properties = session.get_modelmeta().custom_metadata_map
    assert (properties["model"], "research use only" in properties["terms"]) == ("bundled", True)


@pytest.mark.parametrize(
    ("size", "message"),
    [("640", "expected WIDTHxHEIGHT"), ("0x5", "expected WIDTHxHEIGHT"), ("9000x2000", "Export a smaller size")],
)
def test_a_size_that_cannot_be_served_is_refused(chs, tmp_path, size, message):
    assert message in chs("export", f"--size={size}", f"--out={tmp_path / 'a.onnx'}").err


def test_another_program_s_file_is_not_replaced(chs, tmp_path):
    assert "did not write it" in chs("export", "--size=64x48", f"--out={write(tmp_path / 'a.onnx', 'mine')}").err
