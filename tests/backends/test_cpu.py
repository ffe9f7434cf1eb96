import functools

import jax
import numpy as np
import pytest

from chs_jax.backends.cpu import CPUArithmetic
from chs_jax.backends.int8 import Int8Arithmetic
from tests.helpers import relative_error

convolve = CPUArithmetic().convolve


def plain(inputs, kernel, dilation=1, stride=1):
    padding, layout = [(dilation * (len(kernel) // 2),) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        inputs, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout, precision="highest"
    )


def assert_same_value_and_gradients(ours, theirs, inputs_shape, kernel_shape):
    rng = np.random.default_rng(0)
    operands = rng.random(inputs_shape, np.float32), rng.standard_normal(kernel_shape, np.float32)

    def value_and_gradients(convolution, *operands):
        value, pull_back = jax.vjp(convolution, *operands)
        return value, *pull_back(jax.random.normal(jax.random.key(0), value.shape))

    results = (jax.jit(value_and_gradients, static_argnums=0)(one, *operands) for one in (ours, theirs))
    for own, expected in zip(*results, strict=True):
        assert own.shape == expected.shape
        assert relative_error(own, expected) < 1e-5


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize(
    ("inputs_shape", "outputs"), [((3, 16, 24, 4), 5), ((2, 13, 18, 128), 64), ((1, 3, 3, 64), 256)], ids=str
)
def test_3x3_equals_jax_s_own(inputs_shape, outputs, dilation):
    ours, theirs = (functools.partial(one, dilation=dilation) for one in (convolve, plain))
    assert_same_value_and_gradients(ours, theirs, inputs_shape, (3, 3, inputs_shape[-1], outputs))


@pytest.mark.parametrize("size", [1, 3, 7])
def test_stride_2_equals_jax_s_own(size):
    theirs = functools.partial(plain, stride=2)
    assert_same_value_and_gradients(functools.partial(convolve, stride=2), theirs, (2, 6, 10, 4), (size, size, 4, 5))


def test_1x1_equals_jax_s_own():
    assert_same_value_and_gradients(convolve, plain, (2, 5, 3, 4), (1, 1, 4, 6))


def test_taps_that_see_only_padding_get_no_gradient():
    inputs = jax.random.uniform(jax.random.key(0), (2, 2, 2, 4))
    gradient = jax.grad(lambda kernel: convolve(inputs, kernel, 2).sum())(jax.numpy.ones((3, 3, 4, 4)))
    assert np.argwhere(gradient.any(axis=(2, 3))).tolist() == [[1, 1]]


def test_int8_takes_inputs_of_either_sign_and_refuses_to_train():
    rng, in_int8 = np.random.default_rng(0), Int8Arithmetic().convolve
    inputs, kernel = (jax.numpy.float32(rng.normal(size=shape)) for shape in [(1, 6, 6, 64), (3, 3, 64, 8)])
    assert 0 < relative_error(jax.jit(in_int8)(inputs - 2, kernel), plain(inputs - 2, kernel)) < 0.02
    with pytest.raises(ValueError, match="int8 is for inference"):
        jax.grad(lambda kernel: in_int8(inputs, kernel).sum())(kernel)
