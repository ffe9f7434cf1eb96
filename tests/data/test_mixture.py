"""Weights, fixed crops, and the features of a frozen encoder."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import json

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import chs_jax
from chs_jax.data import datasets, degrade
from chs_jax.data.augment import Augmentation, Crop
from chs_jax.data.features import FeatureMaker
from chs_jax.data.mixture import Mixture
from chs_jax.data.pipeline import training_batches
from chs_jax.data.prepared import PreparedImage
from chs_jax.learning.teacher import Teacher
from chs_jax.model import ports
from chs_jax.model.adapters import adapted, adapting
from chs_jax.model.encoders.base import Pretrained
from chs_jax.model.network import normalise
from chs_jax.model.variables import fits, initial_variables, merged, with_frozen_encoder
from chs_jax.training.initial import starting_variables
from chs_jax.training.plan import plan_run
from chs_jax.weights.folder import Model, write_model
from chs_jax.weights.mask import Mask
from chs_jax.weights.pretrained import pretrained_encoder
from tests.helpers import (
    TINY_NETWORK,
    TINY_RUN,
    assert_same_end,
    crowd,
    random_variables,
    relative_error,
    save_crowd,
    tiny_flags,
)
from tfds_builders.preparing.records import IndexEntry


def items_of(dataset, count):
    return [PreparedImage(dataset, "train", IndexEntry(f"{n}", 0, 0, 0, 1, "", ""), None, n) for n in range(count)]


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0.1, 0.5, 1, 2.5]))
def test_each_data_set_gets_its_share_of_an_epoch_and_each_image_its_turn(first, second, weight):
    mixture = Mixture(items_of("a", first) + items_of("b", second), {"a": weight, "b": 2})
    epochs = [[mixture.image_of(turn, epoch) for turn in range(mixture.turns)] for epoch in range(30)]
    assert collections.Counter(item.dataset for item, _ in epochs[3]) == {
        "a": max(1, round(weight * first)),
        "b": 2 * second,
    }
    turns = list(itertools.chain(*epochs))
    assert len(set(turns)) == len(turns)
    assert {item for item, _ in turns} == set(mixture.items)


@pytest.mark.parametrize("change", [degrade.relit, degrade.blurred, degrade.sharpened, degrade.compressed])
def test_a_degraded_picture_differs_but_shows_the_same_scene(change):
    picture = crowd(80)[0]
    changed = change(picture, np.random.default_rng(0))
    assert (changed.size, changed.mode) == (picture.size, "RGB")
    assert 0.7 < np.corrcoef(np.ravel(changed.convert("L")), np.ravel(picture.convert("L")))[0, 1] < 0.9999


@given(st.integers(0, 1000))
def test_sharpening_raises_the_contrast_of_a_faint_picture_and_leaves_a_flat_one(seed):
    faint, flat = crowd(80)[0].point(lambda value: 100 + value // 4), Image.new("RGB", (32, 32), "skyblue")
    assert np.std(degrade.sharpened(faint, np.random.default_rng(seed))) > 2 * np.std(faint)
    assert degrade.sharpened(flat, np.random.default_rng(seed)).getcolors() == flat.getcolors()


class Patches(chs_jax.EncoderModule):
    @nn.compact
    def __call__(self, images, valid_hw):
        return nn.Dense(self.widths[-1], name="mix")(nn.Conv(8, (8, 8), 8, "VALID", name="stem")(images))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Registers a frozen encoder, and gives the file of its weights."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("frozen") / "weights.safetensors"
    tensors = {"stem.weight": rng.normal(0, 0.1, (8, 3, 8, 8)), "stem.bias": np.zeros(8)}
    safetensors.numpy.save_file(tensors | {"mix.weight": np.eye(8), "mix.bias": np.zeros(8)}, path)
    table = [*ports.conv_block("stem", None, "encoder/stem"), *ports.weighted_layer("mix", "encoder/mix", ports.LINEAR)]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    published = Pretrained("nobody/nothing", "0" * 40, lambda depths: table, frozen_sha256=digest)
    chs_jax.register_encoder("frozen", chs_jax.Encoder(Patches, cell=8, pretrained=published, tile=32))
    return str(path)


def test_kept_features_are_those_of_the_crops_in_every_epoch_and_for_every_seed(weights, tmp_path):
    network = chs_jax.CHSNet(encoder="frozen", encoder_widths=(8,) * 5)
    variables = pretrained_encoder(network, weights)
    mixture = Mixture(datasets.prepare("generated_crowds/tiny", min_side=128, sigma=4).splits["train"])

    def epoch(seed, start=0, features=None):
        settings = {"stride": 4, "seed": seed, "batch_size": 10, "start": start, "features": features}
        with contextlib.closing(
            training_batches(mixture, Augmentation(32, person_probability=1, fixed_crops=True), **settings)
        ) as batches:
            inputs, people, *_ = next(batches)
        order = np.argsort(people.sum(axis=(1, 2)))
        return inputs[order], people[order]

    pixels, people = epoch(0)
    exact = network.apply(variables, normalise(pixels), method="encode")
    for seed, start in [(1, 0), (2, 10)]:
        features, own_people = epoch(seed, start, FeatureMaker(network, variables, tmp_path, "settings"))
        assert np.array_equal(own_people, people)
        assert features.astype(float) == pytest.approx(np.asarray(exact), rel=0.07, abs=0.002)
        kept = list(tmp_path.glob("chs_features/*/[!.]*"))
        assert len(kept) == 10
        kept[0].write_bytes(kept[0].read_bytes()[:100])  # The next pass has to make this one again.


def test_another_mask_or_working_size_does_not_get_the_kept_features(weights, tmp_path):
    recipe = TINY_RUN | {"model.encoder": "frozen", "encoder_weights": weights, "data.cache": str(tmp_path)}
    run = plan_run(chs_jax.load_config("demo", recipe))
    masked = [dataclasses.replace(run, mask=Mask.of(inside)) for inside in (np.eye(2) > 0, np.eye(2) == 0)]
    zoomed = plan_run(chs_jax.load_config("demo", recipe | {"data.first_side": "64"}))
    alike = dataclasses.replace(run, augmentation=dataclasses.replace(run.augmentation, rehearsal_probability=0.3))

    def kept(run, people):
        crop = Crop(np.zeros((32, 32, 3), np.uint8), np.full((8, 8), people), None)
        return run.feature_maker().kept("name", lambda: crop).people[0, 0]

    assert [kept(own, number) for number, own in enumerate([run, *masked, zoomed, alike])] == [0, 1, 2, 3, 0]


@pytest.mark.slow
def test_a_model_on_a_frozen_encoder_stores_only_its_heads_and_needs_the_very_same_file(chs, weights, tmp_path):
    recipe = {"model__encoder": "frozen", "encoder_weights": weights, "data__fixed_crops": True, "data__weights": 2}
    recipe |= {"model__feature_dropout": 0.1, "model__head_width": 8, "model__neck_size": 1, "epochs": 2}
    for run in ("cold", "warm"):
        assert chs(*tiny_flags(tmp_path / run, data__cache=tmp_path / "cache", **recipe)).status == 0
    assert_same_end(tmp_path / "cold", tmp_path / "warm")
    assert json.loads((tmp_path / "warm" / "results.json").read_text())["checkpoint"]["step"] == 2 * 2 * 9 // 4
    assert "encoder" not in " ".join(safetensors.numpy.load_file(tmp_path / "warm/model/weights.safetensors"))

    predict = ["predict", save_crowd(tmp_path / "a.png"), f"--model={tmp_path / 'warm'}", "--json"]
    counter = chs_jax.load(tmp_path / "warm", encoder_weights=weights)
    assert chs(*predict, f"--encoder-weights={weights}").lines[0]["count"] == counter.predict(predict[1]).count > 0
    assert counter.predict(crowd(size_wh=(3000, 20))[0]).density.shape == (20, 3000)
    other = {name: 2 * tensor for name, tensor in safetensors.numpy.load_file(weights).items()}
    safetensors.numpy.save_file(other, tmp_path / "other.safetensors")
    assert "is not the file that" in chs(*predict, f"--encoder-weights={tmp_path / 'other.safetensors'}").err


@pytest.mark.slow
def test_adapters_are_trained_stored_and_counted_with(chs, weights, tmp_path):
    recipe = {"model__encoder": "frozen", "encoder_weights": weights, "model__adapter_rank": 2, "epochs": 2}
    assert chs(*tiny_flags(tmp_path, optimizer__rule="muon", optimizer__learning_rate=0.01, **recipe)).status == 0
    stored = safetensors.numpy.load_file(tmp_path / "model/weights.safetensors")
    assert "encoder" not in " ".join(stored)
    (down,), (up,) = stored["params/adapters/8x8/down"], stored["params/adapters/8x8/up"]
    assert np.linalg.matrix_rank(down @ up) == 2

    counter = chs_jax.load(tmp_path, encoder_weights=weights, precision="float32")
    model, picture = counter.model, crowd()[0]
    heads = {name: own for name, own in model.variables["params"].items() if name != "adapters"}

    def count_with(kernel):
        frozen = merged(model.frozen, {"params": {"encoder": {"mix": {"kernel": np.float32(kernel)}}}})
        parts = {"network": model.network.clone(adapter_rank=0), "variables": model.variables | {"params": heads}}
        plain = dataclasses.replace(model, frozen=frozen, **parts)
        return chs_jax.Counter(plain, precision="float32").predict(picture).cells

    assert relative_error(counter.predict(picture).cells, count_with(np.eye(8) + down @ up)) < 1e-5
    assert relative_error(counter.predict(picture).cells, count_with(np.eye(8))) > 1e-4


def test_adapters_start_as_the_published_encoder(weights):
    network = chs_jax.CHSNet(encoder="frozen", encoder_widths=(8,) * 5, adapter_rank=2)
    published = pretrained_encoder(network, weights)
    whole = with_frozen_encoder(jax.jit(initial_variables, static_argnums=0)(network, jax.random.key(0)), published)
    assert jax.tree.all(jax.tree.map(np.array_equal, whole["params"]["encoder"], published["params"]["encoder"]))


def test_training_adapts_the_encoder_as_counting_does(weights):
    network = chs_jax.CHSNet(encoder="frozen", encoder_widths=(8,) * 5, adapter_rank=2)
    published, rng = pretrained_encoder(network, weights), np.random.default_rng(0)
    images, factors = rng.normal(size=(2, 16, 16, 3)), {"down": rng.normal(size=(1, 8, 2)), "up": np.ones((1, 2, 8))}

    def in_counting(adapters):
        return (network.apply(adapted(published, adapters), images, method="encode") ** 2).sum()

    def in_training(adapters):
        with adapting(published, adapters):
            return (network.apply(published, images, method="encode") ** 2).sum()

    one, other = (jax.tree.leaves(jax.value_and_grad(own)({"8x8": factors})) for own in (in_counting, in_training))
    assert max(map(relative_error, one, other, strict=True)) < 1e-5


def test_a_model_without_adapters_can_go_on_with_them_from_the_same_count(weights, tmp_path):
    network, picture = chs_jax.CHSNet(**TINY_NETWORK | {"encoder": "frozen"}), crowd()[0]
    model = Model(network, random_variables(network)).with_encoder(weights)
    write_model(model, tmp_path)
    (tmp_path / "plain.py").write_text("from chs_jax.config.defaults import default_config as get_config")
    config = chs_jax.load_config(str(tmp_path / "plain.py"), {"init_from": str(tmp_path), "model.adapter_rank": "2"})
    network = network.clone(adapter_rank=2)
    start = dataclasses.replace(model, network=network, variables=starting_variables(config, network))
    assert fits(start.variables, network)
    assert chs_jax.Counter(start).predict(picture).count == chs_jax.Counter(model).predict(picture).count > 0


def test_a_teacher_that_sees_tiles_labels_each_part_of_a_crop_in_its_place(weights):
    network = chs_jax.CHSNet(**TINY_NETWORK | {"encoder": "frozen"})
    model = Model(network, random_variables(network), density_scale=10).with_encoder(weights)
    images = np.random.default_rng(0).normal(size=(2, 64, 64, 3)).astype(np.float32)
    people = Teacher(network, 10).people(model.whole_variables(), images, cells=8)
    maps = network.apply(model.whole_variables(), images[:, :32, 32:])
    top_right = (maps["conv"] + maps["transformer"]).reshape(2, 4, 2, 4, 2).sum(axis=(2, 4)) / 20
    assert relative_error(people[:, :4, 4:], top_right) < 1e-5
