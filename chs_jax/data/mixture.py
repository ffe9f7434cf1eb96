"""Which image each of an epoch's crops comes from."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from chs_jax.data.prepared import PreparedImage
from tfds_builders.common.hold_out import name_hash


class Mixture:
    """An epoch has `weight` turns for each image of a data set. Without weights, each image has one."""

    def __init__(self, items: Sequence[PreparedImage], weights: Mapping[str, float] | None = None) -> None:
        self.items, groups = items, collections.defaultdict(list)
        self.counts = np.array([item.count for item in items])
        self._weights = np.array([weights[item.dataset] if weights else 1.0 for item in items])
        for item in items:
            groups[item.dataset].append(item)
        # For each data set, its images and how many turns it has.
        self._parts = [(items, len(items))]
        if weights:
            self._parts = [(_mixed(own), max(1, round(weights[name] * len(own)))) for name, own in groups.items()]
        self.turns = sum(turns for _, turns in self._parts)

    def image_of(self, turn: int, epoch: int) -> tuple[PreparedImage, int]:
        """Also says how many turns that image has had before. Each epoch goes on through a data set's images."""
        for items, turns in self._parts:
            if turn < turns:
                earlier, index = divmod(epoch * turns + turn, len(items))
                return items[index], earlier
            turn -= turns
        raise IndexError(turn)

    def draw_nobody(self, rng: np.random.Generator) -> PreparedImage:
        """One of the images without people, in proportion to its weight."""
        return self._draw(self._weights * (self.counts == 0), rng)

    def draw_crowd(self, rng: np.random.Generator) -> PreparedImage:
        """An image, in proportion to its weight and its people."""
        return self._draw(self._weights * self.counts, rng)

    def _draw(self, weights: Float[np.ndarray, " images"], rng: np.random.Generator) -> PreparedImage:
        return self.items[rng.choice(len(weights), p=weights / weights.sum())]


def _mixed(items: Sequence[PreparedImage]) -> list[PreparedImage]:
    """In an order that is the same for every seed, and in which any first few are a fair sample."""
    return sorted(items, key=lambda item: name_hash(item.name))
