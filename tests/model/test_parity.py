"""Against the outputs of the authors' PyTorch model, at the tolerances in tests/reference/README.md."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import traverse_util

from chs_jax import cross_head_loss
from chs_jax.backends.bfloat16 import BFloat16Products
from chs_jax.backends.cpu import CPUArithmetic
from chs_jax.backends.fused import FusedArithmetic
from chs_jax.backends.int8 import Int8Arithmetic
from chs_jax.data.batch import Batch
from chs_jax.learning.schedule import RunLength, Schedule
from chs_jax.learning.step import NO_CONSTANTS, StepSettings
from chs_jax.model.arithmetic import Arithmetic
from chs_jax.model.network import IMAGENET_MEAN, IMAGENET_STD
from chs_jax.training import parallel
from chs_jax.weights.authors import authors_network, authors_table, authors_variables
from tests.helpers import EXPECTED, ORACLE_HEADS, relative_error
from tests.reference import seeded

pytestmark = pytest.mark.slow
TARGETS = {row.source: row.target for row in authors_table(authors_network(4))}


@pytest.fixture(scope="module")
def variables():
    return authors_variables(authors_network(2), seeded.state_dict())


@pytest.fixture(autouse=True)
def _optimising_on_an_accelerator(request):
    if jax.default_backend() != "cpu":
        request.getfixturevalue("optimising_compiler")


@pytest.fixture(params=[Arithmetic(), FusedArithmetic(), CPUArithmetic()], ids=["plain", "fused", "cpu"])
def network_at(request):
    if isinstance(request.param, CPUArithmetic):  # What users run on this device, compiled as they compile it.
        request.getfixturevalue("optimising_compiler")
    return lambda stride: authors_network(stride).clone(dropout=0.0, arithmetic=request.param)


def assert_maps_match(maps, prefix, tolerance):
    for head, oracle_head in ORACLE_HEADS.items():
        assert maps[head].dtype == jnp.float32
        assert relative_error(maps[head], EXPECTED[f"{prefix}/{oracle_head}"]) < tolerance


def test_parameter_count(variables):
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 39_875_394


def test_the_encoder_and_the_maps(variables, network_at):
    def forward(variables, images):
        return network_at(2).apply(variables, images, capture_intermediates=lambda module, _: module.name == "encoder")

    maps, captured = jax.jit(forward)(variables, seeded.images(1, 64, 96))
    (features,) = captured["intermediates"]["encoder"]["__call__"]
    assert relative_error(features, EXPECTED["eval/encoder/64x96"]) < 1e-4
    assert_maps_match(maps, "eval/stride2/64x96", 1e-4)


@pytest.mark.parametrize("stride", [2, 4, 8])
def test_maps_of_an_odd_size(variables, network_at, stride):
    maps = jax.jit(network_at(stride).apply)(variables, seeded.images(1, 107, 150))
    assert_maps_match(maps, f"eval/stride{stride}/107x150", 1e-4)


@pytest.mark.parametrize(
    ("dtype", "arithmetic"),
    [(jnp.bfloat16, Arithmetic()), (jnp.bfloat16, FusedArithmetic()), (jnp.float32, Int8Arithmetic())],
    ids=["plain bfloat16", "fused bfloat16", "int8"],
)
def test_maps_in_low_precision(variables, dtype, arithmetic):
    network = authors_network(2).clone(dtype=dtype, arithmetic=arithmetic)
    assert_maps_match(jax.jit(network.apply)(variables, seeded.images(1, 107, 150)), "eval/stride2/107x150", 5e-2)


def test_bfloat16_products_stay_close_and_prepared_variables_change_nothing(variables):
    network, images = authors_network(2).clone(arithmetic=BFloat16Products()), seeded.images(1, 107, 150)
    maps = jax.jit(network.apply)(variables, images)
    assert_maps_match(maps, "eval/stride2/107x150", 2e-2)
    for head, density in jax.jit(network.apply)(network.arithmetic.prepared(variables), images).items():
        assert relative_error(density, maps[head]) < 1e-6


def test_maps_with_padding(variables, network_at):
    padded = np.pad(seeded.images(1, 107, 150), [(0, 0), (0, 21), (0, 42), (0, 0)], constant_values=3)
    maps = jax.jit(network_at(2).apply)(variables, padded, valid_hw=jnp.array([107, 150]))
    assert_maps_match({head: density[:, :48, :72] for head, density in maps.items()}, "eval/stride2/107x150", 1e-4)
    assert not any(density[:, 48:].any() or density[:, :, 72:].any() for density in maps.values())


@pytest.mark.parametrize("case", range(len(EXPECTED["loss/cases"])))
def test_loss_and_its_gradients(case, optimising_compiler):
    ratio, blend, progress = EXPECTED["loss/cases"][case].tolist()

    def loss(conv, transformer, progress):
        target = EXPECTED["loss/target"]
        return cross_head_loss(conv, transformer, target, progress=progress, max_noise_ratio=ratio, max_blend=blend)

    value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(EXPECTED["loss/conv"], EXPECTED["loss/tran"], progress)
    assert relative_error(value, EXPECTED["loss/value"][case]) < 1e-5
    assert relative_error(gradients[0], EXPECTED["loss/grad_conv"][case]) < 1e-5
    assert relative_error(gradients[1], EXPECTED["loss/grad_tran"][case]) < 1e-5


def test_maps_in_training_mode(variables, network_at):
    forward = jax.jit(lambda *inputs: network_at(4).apply(*inputs, train=True, mutable=["batch_stats"]))
    assert_maps_match(forward(variables, seeded.images(2, 96, 96))[0], "train", 1e-4)


def test_three_steps_of_the_real_train_step(variables, network_at):
    # The second of two very long epochs, at a constant rate, is the oracle's progress of 0.5.
    settings = StepSettings(
        network_at(4), RunLength(crops_per_epoch=100, epochs=2), schedule=Schedule(final_rate_ratio=1)
    )
    state = settings.initial_state(variables).replace(crops_seen=jnp.int32(100))
    mesh = parallel.mesh_of(jax.local_devices()[:1])
    state = parallel.replicate(state, mesh)
    pixels = 255 * (seeded.images(2, 96, 96) * np.float32(IMAGENET_STD) + np.float32(IMAGENET_MEAN))
    batch = Batch(pixels, seeded.density(2, 96, 96).reshape(2, 24, 4, 24, 4).sum((2, 4)) / 100)

    for number, tolerance in enumerate([1e-4, 2e-3, 2e-2]):
        state, metrics = parallel.parallel_step(settings, mesh)(state, batch, NO_CONSTANTS)
        assert relative_error(metrics.on_host()["loss"], EXPECTED["train/losses"][number]) < tolerance
        if number == 0:
            assert_first_step(state.on_host(), variables)


def assert_first_step(state, before):
    # Adam's first moment is now a tenth of the gradient with its L2 term.
    moments = traverse_util.flatten_dict({"params": optax.tree.get(state.optimizer_state, "mu")}, sep="/")
    before, after = (traverse_util.flatten_dict(tree, sep="/") for tree in (before, state.variables))
    for name, norm in zip(EXPECTED["train/grad_names"], EXPECTED["train/grad_norms"], strict=True):
        if norm > 1e-3:
            gradient = 10 * moments[TARGETS[name]] - 1e-5 * before[TARGETS[name]]
            assert relative_error(np.linalg.norm(gradient), norm) < 1e-2, name
    for layer, cells in [("encoder.0.body.1", 2 * 96 * 96), ("conv_decoder.3.body.1", 2 * 6 * 6)]:
        mean, variance = f"{layer}.running_mean", f"{layer}.running_var"
        assert relative_error(after[TARGETS[mean]], EXPECTED[f"train/after_one_step/{mean}"]) < 1e-4
        # PyTorch takes in the unbiased variance, and Flax the biased one.
        kept = 0.9 * before[TARGETS[variance]]
        unbiased = kept + (after[TARGETS[variance]] - kept) * cells / (cells - 1)
        assert relative_error(unbiased, EXPECTED[f"train/after_one_step/{variance}"]) < 1e-4
