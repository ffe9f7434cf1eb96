import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chs_jax import cross_head_loss
from chs_jax.model.loss import pooled_count_error


def plain_loss(conv, transformer, target, progress, ratio, max_blend):
    total = 0.0
    for own, other in [(conv, transformer), (transformer, conv)]:
        for mine, theirs, labels in zip(own, other, target, strict=True):
            errors, k = np.abs(mine - labels), math.floor(mine.size * ratio * progress)
            noisy = errors >= np.sort(errors.ravel())[-k] if k else False
            total += np.square(mine - labels - noisy * max_blend * progress * (theirs - labels)).sum()
    return total


@given(st.integers(0, 1000), st.integers(0, 16), st.sampled_from([0.0, 0.01, 0.25, 1.0]), st.sampled_from([0.5, 1.0]))
def test_matches_plain_numpy_with_many_ties(seed, sixteenths, ratio, blend):
    maps = np.random.default_rng(seed).integers(0, 5, (3, 2, 4, 6)).astype(np.float32)
    loss = cross_head_loss(*maps, progress=sixteenths / 16, max_noise_ratio=ratio, max_blend=blend)
    assert loss == pytest.approx(plain_loss(*maps, sixteenths / 16, ratio, blend), rel=1e-5)


def test_refuses_maps_that_would_broadcast():
    with pytest.raises(ValueError, match=r"\(2, 4, 1\)"):
        cross_head_loss(np.ones((2, 4, 4)), np.ones((2, 4, 4)), np.ones((2, 4, 1)), progress=0.5)


def test_the_pooled_error_forgives_misplacement_within_a_block():
    prediction, target = jnp.zeros((1, 5, 5)).at[0, 0, 0].set(2), jnp.zeros((1, 5, 5)).at[0, [1, 4], [1, 4]].set(2)
    assert [pooled_count_error(prediction, target, cells) for cells in (1, 2, 8)] == [6, 2, 2]
