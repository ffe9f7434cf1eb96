import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from chs_jax import CHSNet, InputError, for_this_device
from chs_jax.data.batch import Batch
from chs_jax.learning.loss import Loss
from chs_jax.learning.optimizer import Optimizer
from chs_jax.learning.schedule import RunLength, Schedule, fit_batch
from chs_jax.learning.step import NO_CONSTANTS, Constants, StepSettings
from chs_jax.learning.teacher import Teacher
from chs_jax.model.network import normalise
from chs_jax.training.parallel import Packed, mesh_of, parallel_step, replicate
from tests.helpers import TINY_NETWORK, random_variables, relative_error

RNG = np.random.default_rng(0)
PIXELS, PEOPLE = RNG.integers(255, size=(4, 32, 32, 3), dtype=np.uint8), RNG.random((4, 8, 8), np.float32) / 100


def settings_of(network, **parts):
    return StepSettings(for_this_device(network), RunLength(4, 10), **parts)


def step_and_inputs(settings, devices):
    variables = random_variables(settings.network)
    state = settings.initial_state(variables).replace(crops_seen=jnp.int32(20))
    mesh = mesh_of(jax.local_devices()[:devices])
    return parallel_step(settings, mesh), replicate(state, mesh), Batch(PIXELS, PEOPLE), NO_CONSTANTS


def one_step(settings, devices):
    step, *arguments = step_and_inputs(settings, devices)
    return [packed.on_host() for packed in step(*arguments)]


def test_packing_keeps_a_tree_and_joins_its_float_vectors():
    tree = {"step": jnp.int32(2**30 + 1), "rate": jnp.float32(0.5), "bias": jnp.arange(3.0), "kernel": jnp.eye(2)}
    packed = Packed.of(tree)
    assert len(jax.tree.leaves(packed)) == 3
    for unpacked in (packed.on_host(), packed.copy_on_device()):
        assert jax.tree.all(jax.tree.map(lambda a, b: a.dtype == b.dtype and np.array_equal(a, b), unpacked, tree))


@pytest.mark.skipif(jax.local_device_count() < 2, reason="needs two devices")
@pytest.mark.slow
def test_two_devices_give_the_same_update_as_one():
    settings = settings_of(CHSNet(**TINY_NETWORK, dropout=0.0))
    (one, one_metrics), (two, two_metrics) = one_step(settings, 1), one_step(settings, 2)
    assert one.crops_seen == two.crops_seen == 24
    assert ravel_pytree(two_metrics)[0].tolist() == pytest.approx(ravel_pytree(one_metrics)[0].tolist(), rel=1e-5)
    # Adam's first step hides the gradient's scale, which its first moment keeps.
    for part in (lambda state: optax.tree.get(state.optimizer_state, "mu"), lambda state: state.variables):
        assert relative_error(ravel_pytree(part(two))[0], ravel_pytree(part(one))[0]) < 1e-4


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_step_lowers_for_accelerators_in_bfloat16(platform):
    settings = settings_of(CHSNet(**TINY_NETWORK, dtype=jnp.bfloat16))
    step, *arguments = step_and_inputs(settings, min(2, jax.local_device_count()))
    program = jax.export.export(step, platforms=[platform])(*arguments).mlir_module()
    assert "all_reduce" in program
    assert "top_k" in program or "topk" in program
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert {"bf16" in line for line in convolutions} == {True}


def first_moment(**changes):
    """After one step it is a tenth of the gradient."""
    state, metrics = one_step(settings_of(CHSNet(**TINY_NETWORK, dropout=0.0), optimizer=Optimizer(l2=0, **changes)), 1)
    return ravel_pytree(optax.tree.get(state.optimizer_state, "mu"))[0], metrics["loss"]


@pytest.mark.slow
def test_clipping_shortens_the_gradient_and_keeps_its_direction():
    (whole, _), (clipped, _) = first_moment(), first_moment(max_gradient_norm=0.5)
    assert np.linalg.norm(whole) > 1
    assert relative_error(clipped, 0.05 * whole / np.linalg.norm(whole)) < 1e-4


def test_the_pooled_loss_reaches_the_total():
    loss = Loss(pooled_weight=0.5, pooled_sides=(16, 32))
    maps, target = {"conv": jnp.ones((1, 8, 8)), "transformer": jnp.full((1, 8, 8), 2.0)}, jnp.zeros((1, 8, 8))
    squared, absolute = 64 * (1 + 4), 64 * (1 + 2)
    assert loss(maps, Batch(None, target), 4, 0.0)["loss"] == pytest.approx(squared + 0.5 * 2 * absolute)


@pytest.mark.parametrize("leak", [0.0, 0.1])
def test_the_gradient_leak_reaches_silent_cells_and_leaves_the_maps_alone(leak):
    network = CHSNet(**TINY_NETWORK, heads="conv", gradient_leak=leak)
    variables = random_variables(network)

    def total(bias):
        variables["params"]["conv_regressor"]["output"]["bias"] = bias
        return network.apply(variables, np.zeros((1, 32, 32, 3), np.float32))["conv"].sum()

    count, slope = jax.jit(jax.value_and_grad(total))(jnp.array([-100.0]))
    assert (count, slope[0]) == (0, pytest.approx(64 * leak))


def test_schedules_follow_epochs():
    length, crops = RunLength(crops_per_epoch=300, epochs=1000), jnp.array([0, 299, 150_000, 300_000])
    assert length.progress(crops).tolist() == pytest.approx([0, 0, 0.5, 1])
    assert Schedule().rate(crops, length).tolist() == pytest.approx([4e-5, 4e-5, 2.2e-5, 4e-6])
    authors = Schedule(cosine_epochs=200).rate(300 * jnp.array([200, 400, 600]), length)
    assert authors.tolist() == pytest.approx([4e-6, 4e-5, 4e-6])


@pytest.mark.parametrize(
    ("requested", "devices", "fitted"), [(None, 1, (8, 1)), (None, 32, (32, 2)), (None, 3, (9, 1.0607)), (4, 4, (4, 1))]
)
def test_the_batch_fits_the_devices(requested, devices, fitted):
    assert fit_batch(requested, devices) == pytest.approx(fitted, abs=1e-4)


def test_a_batch_that_does_not_divide_is_refused():
    with pytest.raises(InputError, match="Use 8, 12, 16,"):
        fit_batch(10, 4)


def test_warm_up_rises_linearly():
    schedule = Schedule(learning_rate=1, final_rate_ratio=1, warmup_epochs=2)
    assert schedule.rate(jnp.array([49, 99, 500]), RunLength(100, 10)).tolist() == pytest.approx([0.25, 0.5, 1])


def test_the_average_moves_a_little_way_towards_the_weights():
    average = Optimizer(average_decay=0.9).average({"params": jnp.zeros(1)}, {"params": jnp.ones(1)}, step=1000)
    assert average["params"] == pytest.approx(0.1)


def test_muon_evens_out_a_kernel_s_directions():
    rng = np.random.default_rng(0)
    uneven = rng.standard_normal((3, 3, 8, 4), np.float32) * np.float32([1, 1, 0.1, 0.03])
    gradients = {"kernel": jnp.asarray(uneven), "bias": jnp.array([3.0, -0.2])}
    optimizer = Optimizer(rule="muon", l2=0).transformation
    directions, _ = jax.jit(optimizer.update)(gradients, optimizer.init(gradients), gradients)
    strengths = np.linalg.svd(directions["kernel"].reshape(-1, 4), compute_uv=False)
    assert strengths.max() < 2 * strengths.min()
    assert np.vdot(directions["kernel"], uneven) > 0
    assert np.sign(directions["bias"]).tolist() == [1, -1]


@pytest.mark.slow
def test_statistics_freeze_part_way_through_a_run():
    settings = settings_of(CHSNet(**TINY_NETWORK), schedule=Schedule(freeze_statistics_at=0.5))
    assert settings.at(19) is settings
    before = step_and_inputs(settings, 1)[1].on_host().variables
    after = one_step(settings.at(20), 1)[0].variables
    assert jax.tree.all(jax.tree.map(np.array_equal, before["batch_stats"], after["batch_stats"]))
    assert not jax.tree.all(jax.tree.map(np.array_equal, before["params"], after["params"]))


@pytest.mark.slow
def test_a_teacher_s_map_is_blended_into_the_labels_and_replaces_missing_ones():
    network = CHSNet(**TINY_NETWORK, dropout=0.0)
    variables = random_variables(network)
    taught = sum(jax.jit(network.apply)(variables, normalise(PIXELS)).values()) / (2 * 50)
    step, state, batch, _ = step_and_inputs(settings_of(network), 1)
    target = np.concatenate([taught[:1], (0.75 * PEOPLE + 0.25 * taught)[1:]])
    expected = step(state, batch._replace(people=target), NO_CONSTANTS)[1].on_host()
    settings = settings_of(network, loss=Loss(teacher_share=0.25), teacher=Teacher(network, density_scale=50))
    step, state, batch, _ = step_and_inputs(settings, 1)
    people = np.concatenate([np.full_like(PEOPLE[:1], np.nan), PEOPLE[1:]])
    metrics = step(state, batch._replace(people=people), Constants({}, variables))[1].on_host()
    assert metrics["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert metrics["people/labelled"] == pytest.approx(PEOPLE[1:].sum())


def test_the_encoder_and_its_adapters_have_their_own_rate():
    ones = dict.fromkeys(["encoder", "adapters", "neck"], jnp.ones(()))
    moved = Optimizer(encoder_rate_ratio=0.2).moved(ones, ones, jnp.float32(0.5))
    assert moved == pytest.approx({"encoder": 0.9, "adapters": 0.9, "neck": 0.5})
