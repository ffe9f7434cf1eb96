"""One update, on all devices at once."""

import dataclasses
import functools
import itertools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from chs_jax.config.update_rules import UPDATE_RULES
from chs_jax.data.pipeline import Batch
from chs_jax.model.loss import cross_head_loss, pooled_count_error, squared_error
from chs_jax.model.network import CHSNet, Variables, map_frozen, normalise
from chs_jax.training.schedule import Schedule

AXIS = "devices"
Metrics = dict[str, Float[Array, ""]]


@flax.struct.dataclass
class TrainState:
    """All that a resume needs. The data position and the randomness both follow from `crops_seen`."""

    step: Int[Array, ""]
    crops_seen: Int[Array, ""]
    variables: Variables
    optimizer_state: optax.OptState
    # A moving average of `variables`, if the run keeps one.
    averaged: Variables | None = None

    @property
    def inference_variables(self) -> Variables:
        return self.variables if self.averaged is None else self.averaged


@dataclasses.dataclass(frozen=True)
class Method:
    """All that the step depends on and that stays the same for a whole run."""

    network: CHSNet
    schedule: Schedule
    max_noise_ratio: float = 0.1
    max_blend: float = 1.0
    density_scale: float = 100.0
    pooled_weight: float = 0.0
    pooled_sides: tuple[int, ...] = (32, 128)
    rule: str = "adam"
    l2: float = 1e-5
    max_gradient_norm: float | None = None
    average_decay: float = 0.0
    freeze_statistics_at: float = 1.0
    seed: int = 0

    def at(self, crops_seen: int) -> "Method":
        """The method in force at this point of the run. Freezing the statistics costs one more compilation."""
        return self if crops_seen < self.freeze_statistics_at * self.schedule.total_crops else self._frozen

    @functools.cached_property
    def _frozen(self) -> "Method":
        # Once BatchNorm is frozen, the leaky gradient would push negative outputs down without bound.
        return dataclasses.replace(self, network=self.network.clone(frozen_statistics=True, gradient_leak=0.0))

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """L2 is added to the gradient, so "adam" is not AdamW. The step applies the learning rate."""
        clip = optax.clip_by_global_norm(self.max_gradient_norm) if self.max_gradient_norm else optax.identity()
        return optax.chain(clip, optax.add_decayed_weights(self.l2), UPDATE_RULES[self.rule]())

    def initial_state(self, variables: Variables) -> TrainState:
        averaged = variables if self.average_decay else None
        return TrainState(jnp.int32(0), jnp.int32(0), variables, self.optimizer.init(variables["params"]), averaged)

    def loss(self, maps: dict[str, Array], target: Float[Array, "batch rows columns"], progress: Array) -> Array:
        if len(maps) == 1:
            total = squared_error(next(iter(maps.values())), target)
        else:
            noise = {"max_noise_ratio": self.max_noise_ratio, "max_blend": self.max_blend}
            total = cross_head_loss(maps["conv"], maps["transformer"], target, progress=progress, **noise)
        for density, side in itertools.product(maps.values(), self.pooled_sides if self.pooled_weight else ()):
            total += self.pooled_weight * pooled_count_error(density, target, side // self.network.stride)
        return total

    def average(self, state: TrainState, variables: Variables) -> Variables | None:
        if state.averaged is None:
            return None
        # The decay starts low, so that the random start is soon forgotten.
        decay = jnp.minimum(self.average_decay, (1 + state.step) / (10 + state.step))
        return jax.tree.map(lambda old, new: old + (1 - decay) * (new - old), state.averaged, variables)


def train_step(method: Method, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
    """Runs on one device's share of the batch, inside a `shard_map` over `AXIS`."""
    target = jnp.asarray(batch.people) * method.density_scale
    dropout_key = jax.random.fold_in(
        jax.random.key(method.seed, impl="rbg"), state.crops_seen + jax.lax.axis_index(AXIS)
    )

    def loss_of(params: Any) -> tuple[Array, Any]:
        maps, statistics = method.network.clone(axis_name=AXIS).apply(
            {**state.variables, "params": map_frozen(method.network, params, jax.lax.stop_gradient)},
            normalise(batch.pixels),
            train=True,
            rngs={"dropout": dropout_key},
            mutable=["batch_stats"],
        )
        return method.loss(maps, target, method.schedule.progress(state.crops_seen)), (maps, statistics)

    params = state.variables["params"]
    (loss, (maps, statistics)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
    totals = {"loss": loss, "people/labelled": batch.people.sum()}
    totals |= {f"people/{head}": density.sum() / method.density_scale for head, density in maps.items()}
    # The loss is a sum over the batch, so the devices' gradients add up.
    gradients, totals = jax.lax.psum((gradients, totals), AXIS)

    rate = method.schedule.rate(state.crops_seen)
    directions, optimizer_state = method.optimizer.update(gradients, state.optimizer_state, params)
    directions = map_frozen(method.network, directions, jnp.zeros_like)
    params = jax.tree.map(lambda value, direction: value - rate * direction, params, directions)
    crops_seen = state.crops_seen + len(target) * jax.lax.axis_size(AXIS)
    variables = {"params": params, **statistics}
    new_state = TrainState(state.step + 1, crops_seen, variables, optimizer_state, method.average(state, variables))
    return new_state, {**totals, "learning_rate": rate}
