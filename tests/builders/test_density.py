import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from tfds_builders.common.density import KERNELS, adaptive_sigmas, density_map, rebin

sides = st.integers(1, 90)
# Few values, so that corners and repeats are common.
eighths = st.integers(-1, 9)


@given(sides, sides, st.lists(st.tuples(eighths, eighths)), st.floats(0.1, 40), st.sampled_from(KERNELS))
def test_density_sums_to_the_points_inside(width, height, places, sigma, kernel):
    points_xy = np.reshape(places, (-1, 2)) / 8 * (width, height)
    density = density_map(points_xy, (width, height), sigma, kernel)
    assert density.shape == (height, width)
    assert density.min() >= 0
    assert density.sum() == pytest.approx(sum(0 <= x <= 8 and 0 <= y <= 8 for x, y in places), rel=1e-5)


def test_the_fixed_kernel_is_a_gaussian_filter_with_reflection():
    clicks = np.zeros((70, 200))
    clicks[[0, 30, 69], [0, 100, 150]] = [1, 2, 1]
    density = density_map(np.array([[0, 0], [100.2, 30.9], [100.7, 30], [150, 69.5]]), (200, 70))
    np.testing.assert_allclose(density, scipy.ndimage.gaussian_filter(clicks, 15, mode="reflect"), atol=1e-9)


@pytest.mark.parametrize(
    ("xs", "sigmas"),
    [
        ([], []),
        ([5], [15]),
        ([5, 5], [15, 15]),
        ([0, 20], [6, 6]),
        ([0, 20, 20], [6, 6, 6]),
        ([0, 20, 60], [12, 9, 15]),
        ([0, 10, 20, 30, 1000], [6, 4, 4, 6, 60]),
    ],
)
def test_adaptive_sigmas(xs, sigmas):
    assert adaptive_sigmas(np.stack([xs, np.zeros(len(xs))], axis=1), 15) == pytest.approx(sigmas)


@given(sides, sides, sides, sides)
def test_rebinning_keeps_the_sum(height, width, rows, columns):
    density = np.random.default_rng(0).random((height, width), np.float32)
    assert rebin(density, (rows, columns)).sum() == pytest.approx(density.sum(), rel=1e-5)


def test_rebinning_a_box_shares_cells_by_area():
    density = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_allclose(rebin(density, (1, 2), (1.5, 1, 3.5, 2.5)), [[5.5 + 9.5 / 2, 6.5 + 10.5 / 2]])
