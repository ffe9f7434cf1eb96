"""A researcher's own encoder, loss term and data set. test_docs.py runs the page that shows them."""

import io
import json
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow_datasets as tfds

import chs_jax
from chs_jax.data import datasets
from chs_jax.data.batch import Batch
from chs_jax.learning.loss import Loss
from chs_jax.model.network import normalise
from chs_jax.model.variables import map_frozen, variable_shapes
from chs_jax.user_code import run_file
from chs_jax.weights.folder import Model, write_model
from tests.helpers import ROOT, TINY_NETWORK, crowd, random_variables, relative_error, save_crowd, write
from tfds_builders.images import ResizeRule

ENCODER_FILE = """
import flax.linen as nn
import jax.numpy as jnp
import chs_jax

class Lopsided(chs_jax.EncoderModule):
    '''It tells rows from columns, and padding would change every cell.'''

    @nn.compact
    def __call__(self, images, valid_hw):
        maps = nn.Conv(self.widths[-1], (14, 14), 14, "VALID", name="stem")(images)
        return maps - maps.mean(axis=1, keepdims=True) / 2

chs_jax.register_encoder("lopsided", chs_jax.Encoder(Lopsided, cell=14))
"""


@pytest.fixture
def own_model(tmp_path):
    run_file(write(tmp_path / "my_encoder.py", ENCODER_FILE))
    network = chs_jax.CHSNet(**TINY_NETWORK | {"encoder": "lopsided", "stride": 7, "heads": "conv"})
    write_model(Model(network, random_variables(network), resize_rule=ResizeRule(1, 999)), tmp_path / "model")
    return tmp_path / "model"


def test_an_encoder_that_promises_nothing_is_neither_padded_nor_transposed(own_model):
    counter, pixels = chs_jax.load(own_model, precision="float32"), np.asarray(crowd(size_wh=(42, 70))[0])
    exact = jax.jit(counter.model.network.apply)(counter.model.variables, normalise(pixels)[None])["conv"][0]
    assert relative_error(counter.predict(pixels).cells, exact / counter.model.density_scale) < 1e-5


@pytest.mark.slow
def test_a_model_with_an_unknown_encoder_says_what_to_import(own_model, tmp_path):
    command = [sys.executable, ROOT / "main.py", "predict", save_crowd(tmp_path / "a.png"), f"--model={own_model}"]
    refused = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "'lopsided', which was written in 'my_encoder.py'" in refused.stderr
    printed = subprocess.check_output([*command, "--import=my_encoder.py", "--json"], cwd=tmp_path)
    assert json.loads(printed)["count"] == pytest.approx(chs_jax.load(own_model).predict(tmp_path / "a.png").count)


class Pooled(chs_jax.EncoderModule):
    @nn.compact
    def __call__(self, images, valid_hw):
        return nn.Dense(self.widths[-1], name="stem")(nn.avg_pool(images, (8, 8), (8, 8)))


def test_an_encoder_s_row_is_held_to_what_it_says():
    def shapes(frozen_stages=0, **row):
        chs_jax.register_encoder("pooled", chs_jax.Encoder(Pooled, **row))
        network = chs_jax.CHSNet(**TINY_NETWORK | {"encoder": "pooled"}, frozen_stages=frozen_stages)
        return map_frozen(network, variable_shapes(network)["params"], lambda leaf: "frozen")

    assert shapes(1, cell=8, stages=("stem",))["encoder"] == {"stem": {"kernel": "frozen", "bias": "frozen"}}
    with pytest.raises(ValueError, match=r"into \(1, 2, 2, 8\), where its `cell` and `width` promise \(1, 1, 1, 8\)"):
        shapes()
    with pytest.raises(ValueError, match="names no stages"):
        shapes(1, cell=8)
    with pytest.raises(ValueError, match="has no stage 'steam', only stem"):
        shapes(1, cell=8, stages=("steam",))
    with pytest.raises(ValueError, match="Choose another name"):
        chs_jax.register_encoder("vgg16", chs_jax.Encoder(Pooled))


def test_a_term_sees_people_and_joins_the_total():
    def counted(inputs):
        return inputs.maps["conv"].sum() + inputs.is_person.sum()

    batch = Batch(None, np.zeros((1, 2, 2), np.float32), np.zeros((1, 3, 2)), np.array([[True, True, False]]))
    losses = Loss(density_scale=10, squared_weight=0.5, terms=(counted,))(
        {"conv": jnp.full((1, 2, 2), 10.0)}, batch, 4, 0
    )
    assert losses == {"loss/counted": 4 + 2, "loss": 6 + 0.5 * 400}
    with pytest.raises(ValueError, match="must return a scalar"):
        Loss(terms=(lambda inputs: inputs.density,))({"conv": jnp.ones((1, 2, 2))}, batch, 4, 0)


def builder_of(name, /, **record):
    """Registers a data set whose splits each hold this record."""
    kinds = {
        "image": tfds.features.Image(),
        "points": tfds.features.Tensor(shape=(None, 2), dtype=np.float32),
        "density": tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes"),
        "count": tfds.features.Scalar(np.int64),
        "name": tfds.features.Text(),
    }
    crowd(0, (64, 32))[0].save(png := io.BytesIO(), "PNG")
    record["image"] = png.getvalue()
    features = tfds.features.FeaturesDict({key: kinds[key] for key in record})
    members = {
        "VERSION": tfds.core.Version("1.0.0"),
        "_info": lambda self: tfds.core.DatasetInfo(builder=self, features=features),
        "_split_generators": lambda self, _: {split: self._generate_examples() for split in ("train", "val")},
        "_generate_examples": lambda self: iter([(0, record)]),
        "__module__": __name__,
    }
    return type(name, (tfds.core.GeneratorBasedBuilder,), members).name


def test_another_builder_s_own_density_count_and_name_are_used_at_the_recipe_s_size():
    density = np.zeros((32, 64), np.float32)
    density[:, :32] = 3 / 1024
    name = builder_of("Whole", points=np.float32([[10, 20], [60, 5]]), density=density, count=3, name="a.jpg")
    (item,) = datasets.prepare(name, min_side=64).splits["train"]
    image = item.read()
    assert (item.name, item.count, image.size_wh) == ("a.jpg", 3, (128, 64))
    assert image.points_xy.tolist() == [[20, 40], [120, 10]]
    assert (image.density[:, :64].sum(), image.density[:, 64:].sum()) == (pytest.approx(3), 0)


def test_without_them_the_points_are_enough():
    (item,) = datasets.prepare(builder_of("Bare", points=np.float32([[10, 20]])), min_side=32, sigma=1).splits["train"]
    density = item.read().density
    assert (item.count, density.sum(), density.argmax()) == (1, pytest.approx(1), 20 * 64 + 10)


@pytest.mark.parametrize(
    ("name", "record", "message"),
    [
        ("NoPoints", {}, "needs the features"),
        ("Fractions", {"points": np.float32([[0.2, 0.7]])}, "not fractions"),
        ("Swapped", {"points": np.float32([[5, 50], [9, 60], [20, 44], [3, 3]])}, "x and y swapped"),
        ("Miscounted", {"points": np.float32([[5, 5], [9, 9]]), "count": 1}, "has 2 `points`, but a `count` of 1"),
    ],
)
def test_another_builder_s_faults_are_named(name, record, message):
    with pytest.raises(chs_jax.InputError, match=message):
        datasets.prepare(builder_of(name, **record))
