"""Each layer that is written to move less memory gives the values and gradients of its plain form."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from chs_jax.backends.fused import FusedArithmetic
from chs_jax.model.arithmetic import Arithmetic
from chs_jax.model.blocks import ConvBlock, LayerSettings, UpsamplingBlock
from chs_jax.model.upsampling import Upsampled
from tests.helpers import relative_error

FUSED = FusedArithmetic()


def noise(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def assert_same_function(ours, plain, *inputs, tolerance=1e-5):
    def values_and_gradients(function):
        outputs, pull_back = jax.vjp(function, *inputs)
        return outputs, pull_back(jax.tree.map(lambda output: noise(*output.shape, seed=9), outputs))

    both = (jax.jit(values_and_gradients, static_argnums=0)(function) for function in (ours, plain))
    for actual, expected in zip(*both, strict=True):
        assert relative_error(ravel_pytree(actual)[0], ravel_pytree(expected)[0]) < tolerance


def test_relu():
    assert_same_function(FUSED.relu, nn.relu, jnp.array([-2, -1e-30, 0, 1e-30, 0.5, 1, 1.5, 1e9]))


@pytest.mark.parametrize("size_hw", [(6, 8), (7, 5)])
@pytest.mark.parametrize(("ours", "plain"), [(FUSED.max_pool, nn.max_pool), (FUSED.average_pool, nn.avg_pool)])
def test_pooling_with_ties_and_odd_sizes(ours, plain, size_hw):
    assert_same_function(ours, lambda maps: plain(maps, (2, 2), (2, 2)), noise(2, *size_hw, 3).round())


@pytest.mark.parametrize("width", [100, 101])
@pytest.mark.parametrize("arithmetic", [Arithmetic(), FUSED], ids=["plain", "fused"])
def test_dropout_is_unbiased_and_independent_for_each_value(arithmetic, width):
    dropped = np.asarray(arithmetic.dropout(jnp.ones((4000, width)), 0.25, jax.random.key(0)))
    assert np.unique(dropped) == pytest.approx([0, 4 / 3])
    assert dropped.mean() == pytest.approx(1, abs=0.005)
    assert np.abs(np.corrcoef(dropped.T) - np.eye(width)).max() < 0.08


@pytest.mark.parametrize("key_bias", [None, jnp.array([0, 0, 0, -jnp.inf, 0])])
def test_attention_weights(key_bias):
    def plain(queries, keys):
        return jax.nn.softmax(queries @ keys.swapaxes(2, 3) / 2 + (0 if key_bias is None else key_bias))

    def ours(queries, keys):
        return FUSED.attention_weights(queries, keys, key_bias)

    assert_same_function(ours, plain, noise(2, 2, 3, 4), noise(2, 2, 5, 4, seed=1))


@pytest.mark.parametrize(("upsampling", "size_hw"), [(1, (5, 4)), (2, (3, 5)), (8, (4, 3)), (4, (1, 1))])
@pytest.mark.parametrize("train", [True, False])
def test_a_block_normalises_as_flax_does_after_the_convolution(upsampling, size_hw, train):
    settings, features = LayerSettings(train), noise(3, *size_hw, 4)
    block = UpsamplingBlock(6, upsampling, settings) if upsampling > 1 else ConvBlock(6, settings)
    shapes = jax.eval_shape(block.init, jax.random.key(0), features, None)
    params = jax.tree.map(lambda leaf: noise(*leaf.shape, seed=1), shapes["params"])
    statistics = jax.tree.map(lambda leaf: jnp.abs(noise(*leaf.shape, seed=2)), shapes["batch_stats"])

    def ours(params, features):
        maps, updated = block.apply({"params": params, "batch_stats": statistics}, features, None, mutable=True)
        return maps, updated["batch_stats"]["norm"]

    def plain(params, features):
        convolved = Upsampled.of(features, params["kernel"], upsampling).maps(jnp.ones(6), jnp.zeros(6))
        variables = {"params": params["norm"], "batch_stats": statistics["norm"]}
        norm = nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5)
        maps, updated = norm.apply(variables, convolved + params["bias"], mutable=True)
        return nn.relu(maps), updated["batch_stats"]

    assert_same_function(ours, plain, params, features, tolerance=1e-4)
