"""Approximate positions of people from a density map."""

import numpy as np
from jaxtyping import Float

_SAMPLES_PER_PERSON = 32
_ROUNDS = 6


def place_people(cells: Float[np.ndarray, "rows columns"], people: int) -> Float[np.ndarray, "people 2"]:
    """Returns x, y in cell units: the centres of `people` compact parts of the map with about one person in each."""
    from scipy.spatial import KDTree  # Slow to import.

    if people == 0:
        return np.zeros((0, 2))
    samples = _sample(cells, people * _SAMPLES_PER_PERSON)
    centres = np.array(_equal_shares(samples, people))
    # A few rounds of k-means draw the centres onto the blobs, but leave their numbers as the density has them.
    for _ in range(_ROUNDS):
        _, nearest = KDTree(centres).query(samples)
        sums = np.stack([np.bincount(nearest, axis, people) for axis in samples.T], axis=1)
        members = np.bincount(nearest, minlength=people)[:, None]
        centres = np.where(members > 0, sums / np.maximum(members, 1), centres)
    return centres


def _sample(cells: Float[np.ndarray, "rows columns"], samples: int) -> Float[np.ndarray, "samples 2"]:
    rng = np.random.default_rng(0)
    cumulative = np.cumsum(cells, dtype=np.float64)
    chosen = np.searchsorted(cumulative, (np.arange(samples) + rng.random(samples)) / samples * cumulative[-1])
    rows, columns = np.unravel_index(chosen, cells.shape)
    return np.stack([columns, rows], axis=1) + rng.random((samples, 2))


def _equal_shares(samples: Float[np.ndarray, "samples 2"], people: int) -> list[Float[np.ndarray, "2"]]:
    """Halves the samples across their longer extent until each part holds one person's worth."""
    if people == 1:
        return [np.median(samples, axis=0)]
    samples = samples[np.argsort(samples[:, samples.std(axis=0).argmax()])]
    half = people // 2
    cut = half * _SAMPLES_PER_PERSON
    return _equal_shares(samples[:cut], half) + _equal_shares(samples[cut:], people - half)
