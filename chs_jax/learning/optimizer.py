"""From gradients to the directions of an update, and the moving average of the weights."""

import dataclasses
import functools
from typing import Annotated

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int
from optax.contrib import MuonDimensionNumbers

from chs_jax.model.adapters import ADAPTERS
from chs_jax.model.variables import Variables
from tfds_builders.common.settings import NOT_NEGATIVE, POSITIVE, UNDER_ONE, Settings, one_of


def _muon() -> optax.GradientTransformation:
    """Orthogonalises each kernel's momentum (Jordan and others, 2024). Vectors are left to Adam."""

    def as_matrix(path: jax.tree_util.KeyPath, weights: Array) -> MuonDimensionNumbers | None:
        if path[0] == jax.tree_util.DictKey(ADAPTERS):  # A stack of matrices.
            return MuonDimensionNumbers(1, 2)
        outputs = weights.ndim - 1
        return MuonDimensionNumbers(tuple(range(outputs)), outputs) if outputs and weights.shape[-1] > 1 else None

    matrices = functools.partial(jax.tree.map_with_path, as_matrix)
    # Optax negates the rate, and 0.2 is the usual size of Adam's directions.
    return optax.contrib.muon(-1.0, consistent_rms=0.2, muon_weight_dimension_numbers=matrices)


# Each gives directions of about the same size, so one learning rate suits either.
UPDATE_RULES = {"adam": optax.scale_by_adam, "muon": _muon}


@dataclasses.dataclass(frozen=True)
class Optimizer(Settings):
    """With `Schedule`, the config's `optimizer` section."""

    rule: Annotated[str, one_of(UPDATE_RULES)] = "adam"
    l2: Annotated[float, NOT_NEGATIVE] = 1e-5
    max_gradient_norm: Annotated[float | None, POSITIVE] = None
    average_decay: Annotated[float, UNDER_ONE] = 0.0
    # The learning rate of the encoder, or of its adapters, as a multiple of the heads'.
    encoder_rate_ratio: Annotated[float, POSITIVE] = 1.0

    @property
    def transformation(self) -> optax.GradientTransformation:
        """L2 is added to the gradient, so "adam" is not AdamW. The step applies the learning rate."""
        clip = optax.clip_by_global_norm(self.max_gradient_norm) if self.max_gradient_norm else optax.identity()
        return optax.chain(clip, optax.add_decayed_weights(self.l2), UPDATE_RULES[self.rule]())

    def moved(self, params: Variables, directions: Variables, rate: Float[Array, ""]) -> Variables:
        def move(path: jax.tree_util.KeyPath, value: Array, direction: Array) -> Array:
            ratio = self.encoder_rate_ratio if path[0].key in ("encoder", ADAPTERS) else 1
            return value - ratio * rate * direction

        return jax.tree.map_with_path(move, params, directions)

    def average(self, averaged: Variables | None, variables: Variables, step: Int[Array, ""]) -> Variables | None:
        if averaged is None:
            return None
        # The decay starts low, so that the random start is soon forgotten.
        decay = jnp.minimum(self.average_decay, (1 + step) / (10 + step))
        return jax.tree.map(lambda old, new: old + (1 - decay) * (new - old), averaged, variables)
