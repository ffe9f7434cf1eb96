import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from chs_jax import CHSNet
from chs_jax.model import transformer
from chs_jax.model.network import ENCODERS, initial_variables, transposed, variable_shapes
from chs_jax.model.precision import compute_dtype
from tests.helpers import TINY_NETWORK, relative_error


@functools.cache
def tiny(**changes):
    network = CHSNet(**TINY_NETWORK | changes)
    rng = np.random.default_rng(0)

    def draw(path, leaf):  # Biases well above zero keep every ReLU alive, and would expose unmasked padding.
        is_signed = path[-1].key == "kernel" and path[-2].key != "output"
        return rng.uniform(*((-0.3, 0.3) if is_signed else (0.5, 1)), leaf.shape).astype(np.float32)

    return network, jax.tree.map_with_path(draw, variable_shapes(network))


def noise(height, width):
    return np.random.default_rng(1).standard_normal((1, height, width, 3), np.float32)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(("height", "width"), [(16, 64), (47, 33)])
def test_padded_equals_unpadded(encoder, height, width):
    network, variables = tiny(encoder=encoder)
    padded = jax.jit(network.apply)(variables, noise(64, 64), valid_hw=jnp.array([height, width]))
    for head, expected in jax.jit(network.apply)(variables, noise(64, 64)[:, :height, :width]).items():
        margins = [(0, size - own) for size, own in zip(padded[head].shape, expected.shape, strict=True)]
        assert relative_error(padded[head], np.pad(expected, margins)) < 1e-5


def test_chunked_attention_equals_plain_attention(monkeypatch):
    network, variables = tiny(heads="transformer")

    def density():
        forward = jax.jit(lambda: network.apply(variables, noise(64, 80), valid_hw=jnp.array([48, 64])))
        return forward()["transformer"]

    plain = density()
    monkeypatch.setattr(transformer, "QUERY_CHUNK", 7)
    assert relative_error(density(), plain) < 1e-5


@pytest.mark.parametrize("encoder", ENCODERS)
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
    assert compute_dtype("auto") == jnp.dtype(dtype)
