import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from chs_jax import CHSNet, for_this_device
from chs_jax.backends import fused
from chs_jax.backends.cpu import CPUArithmetic
from chs_jax.model.encoders import BUILT_IN, ENCODERS
from chs_jax.model.variables import initial_variables, map_frozen, transposed, variable_shapes
from tests.helpers import TINY_NETWORK, random_variables, relative_error


@functools.cache
def tiny(**changes):
    network = CHSNet(**TINY_NETWORK | changes)
    return network, random_variables(network)


def noise(height, width):
    return np.random.default_rng(1).standard_normal((1, height, width, 3), np.float32)


@pytest.mark.parametrize("encoder", [name for name in BUILT_IN if ENCODERS[name].masks_padding])
@pytest.mark.parametrize(("height", "width"), [(16, 64), (47, 33)])
def test_padded_equals_unpadded(encoder, height, width):
    network, variables = tiny(encoder=encoder)
    padded = jax.jit(network.apply)(variables, noise(64, 64), valid_hw=jnp.array([height, width]))
    for head, expected in jax.jit(network.apply)(variables, noise(64, 64)[:, :height, :width]).items():
        margins = [(0, size - own) for size, own in zip(padded[head].shape, expected.shape, strict=True)]
        assert relative_error(padded[head], np.pad(expected, margins)) < 1e-5


def test_chunked_attention_equals_plain_attention(monkeypatch):
    network, variables = tiny(heads="transformer", arithmetic=fused.FusedArithmetic())

    def density():
        forward = jax.jit(lambda: network.apply(variables, noise(64, 80), valid_hw=jnp.array([48, 64])))
        return forward()["transformer"]

    plain = density()
    monkeypatch.setattr(fused, "QUERY_CHUNK", 7)
    assert relative_error(density(), plain) < 1e-5


@pytest.mark.parametrize("encoder", [name for name in BUILT_IN if ENCODERS[name].commutes_with_transposing])
def test_transposed_variables_give_transposed_maps(encoder):
    network, variables = tiny(encoder=encoder)
    sideways = jax.jit(network.apply)(transposed(variables), noise(48, 32).swapaxes(1, 2))
    for head, expected in jax.jit(network.apply)(variables, noise(48, 32)).items():
        assert relative_error(sideways[head].swapaxes(1, 2), expected) < 1e-5


def test_dropout_acts_in_training_and_in_the_transformer_head_alone():
    network, variables = tiny()
    forward = jax.jit(lambda key: network.apply(variables, noise(32, 32), train=True, rngs=key, mutable=True)[0])
    first, second = forward(jax.random.key(0)), forward(jax.random.key(1))
    assert np.array_equal(first["conv"], second["conv"])
    assert not np.allclose(first["transformer"], second["transformer"])


def test_starting_weights_have_the_paper_s_spread_and_stay_float32():
    network = CHSNet(**TINY_NETWORK | {"encoder_widths": (4, 4, 4, 4, 128)}, dtype=jnp.bfloat16)
    variables = jax.jit(initial_variables, static_argnums=0)(network, jax.random.key(0))
    assert {leaf.dtype for leaf in jax.tree.leaves(variables)} == {jnp.dtype("float32")}
    params = variables["params"]
    assert params["conv_head"]["block0"]["kernel"].std() == pytest.approx((2 / (9 * 128)) ** 0.5, rel=0.02)
    query = params["transformer_head"]["layer0"]["attention"]["query"]
    assert query["kernel"].std() == pytest.approx((1 / 128) ** 0.5, rel=0.02)
    assert not query["bias"].any()


@pytest.mark.parametrize(("platform", "dtype"), [("cpu", "float32"), ("gpu", "bfloat16"), ("tpu", "bfloat16")])
def test_default_precision(monkeypatch, platform, dtype):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    assert for_this_device(CHSNet(), "auto").dtype == jnp.dtype(dtype)


@pytest.mark.parametrize(
    ("has_them", "precision", "inference"), list(itertools.product([True, False], ["auto", "float32"], [True, False]))
)
def test_a_cpu_takes_bfloat16_products_only_to_count_and_only_if_it_has_them(
    monkeypatch, has_them, precision, inference
):
    monkeypatch.setitem(np._core._multiarray_umath.__cpu_features__, "AVX512BF16", has_them)
    product = for_this_device(CHSNet(), precision, inference=inference).arithmetic.matmul(
        jnp.array([1.001]), jnp.ones(1)
    )
    assert (product == 1) == (has_them and precision == "auto" and inference)


@pytest.mark.parametrize("encoder", [name for name in BUILT_IN if not ENCODERS[name].is_frozen])
def test_the_stages_hold_every_parameter_of_the_encoder(encoder):
    network, variables = tiny(encoder=encoder, frozen_stages=5)
    assert not jax.tree.leaves(map_frozen(network, variables["params"], lambda leaf: None)["encoder"])


def test_forward_and_reverse_derivatives_agree():
    (network, variables), images = tiny(), noise(32, 32)

    def count(images):
        return sum(density.sum() for density in network.apply(variables, images).values())

    _, slope = jax.jit(lambda: jax.jvp(count, [images], [images]))()
    assert slope == pytest.approx(np.vdot(jax.jit(jax.grad(count))(images), images), rel=1e-3)


def test_an_export_for_a_gpu_has_plain_convolutions_on_any_host():
    def convolutions(network):
        exported = jax.export.export(jax.jit(network.apply), platforms=["cuda"])
        return exported(variable_shapes(network), noise(64, 64)).mlir_module().count("stablehlo.convolution")

    network = CHSNet(heads="conv", head_depth=1)
    assert convolutions(network) == 13 + 1 + 2 > convolutions(network.clone(arithmetic=CPUArithmetic()))


def test_integers_are_no_dtype():
    with pytest.raises(ValueError, match="dtype must be a floating-point type"):
        CHSNet(dtype=jnp.int8)
