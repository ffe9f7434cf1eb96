"""One update, on all devices at once."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from chs_jax.data.batch import Batch
from chs_jax.learning.loss import Loss
from chs_jax.learning.optimizer import Optimizer
from chs_jax.learning.schedule import RunLength, Schedule
from chs_jax.learning.teacher import Teacher
from chs_jax.model.adapters import ADAPTERS, adapting
from chs_jax.model.network import CHSNet, normalise
from chs_jax.model.variables import Variables, map_frozen, merged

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


class Constants(NamedTuple):
    """Variables that the step reads, and that are neither trained nor saved. Each is empty where a run has none."""

    frozen_encoder: Variables
    teacher: Variables


NO_CONSTANTS = Constants({}, {})


@dataclasses.dataclass(frozen=True)
class StepSettings:
    """All that the step depends on and that stays the same for a whole run."""

    network: CHSNet
    length: RunLength
    loss: Loss = dataclasses.field(default_factory=Loss)
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    schedule: Schedule = dataclasses.field(default_factory=Schedule)
    seed: int = 0
    teacher: Teacher | None = None

    def at(self, crops_seen: int) -> StepSettings:
        """The settings in force at this point of the run. Freezing the statistics costs one more compilation."""
        return self._with_frozen_statistics if self.schedule.freezes_statistics(crops_seen, self.length) else self

    @functools.cached_property
    def _with_frozen_statistics(self) -> StepSettings:
        # Once BatchNorm is frozen, the leaky gradient would push negative outputs down without bound.
        return dataclasses.replace(self, network=self.network.clone(frozen_statistics=True, gradient_leak=0.0))

    def initial_state(self, variables: Variables) -> TrainState:
        optimizer_state = self.optimizer.transformation.init(variables["params"])
        averaged = variables if self.optimizer.average_decay else None
        return TrainState(jnp.int32(0), jnp.int32(0), variables, optimizer_state, averaged)


def train_step(
    settings: StepSettings, state: TrainState, batch: Batch, constants: Constants
) -> tuple[TrainState, Metrics]:
    """Runs on one device's share of the batch, inside a `shard_map` over `AXIS`."""
    network, loss, optimizer = settings.network.clone(axis_name=AXIS), settings.loss, settings.optimizer
    key = jax.random.fold_in(jax.random.key(settings.seed, impl="rbg"), state.crops_seen + jax.lax.axis_index(AXIS))
    inputs = jnp.asarray(batch.inputs, network.dtype) if network.has_fixed_features else normalise(batch.inputs)
    labelled = jnp.nansum(batch.people)
    if settings.teacher:
        taught = settings.teacher.people(constants.teacher, inputs, batch.people.shape[1])
        blended = batch.people + loss.teacher_share * (taught - batch.people)
        target: Any = jnp.where(jnp.isnan(batch.people), taught, blended)
        batch = batch._replace(people=target)

    def loss_of(params: Any) -> tuple[Array, Any]:
        variables = {**state.variables, "params": map_frozen(network, params, jax.lax.stop_gradient)}
        with adapting(constants.frozen_encoder, params.get(ADAPTERS)):
            maps, statistics = network.apply(
                merged(variables, constants.frozen_encoder),
                inputs,
                train=True,
                rngs={"dropout": key},
                mutable=["batch_stats"],
                method=CHSNet.decode if network.has_fixed_features else None,
            )
        losses = loss(maps, batch, network.stride, settings.length.progress(state.crops_seen))
        return losses["loss"], (losses, maps, statistics)

    params = state.variables["params"]
    gradients, (totals, maps, statistics) = jax.grad(loss_of, has_aux=True)(params)
    totals["people/labelled"] = labelled
    totals |= {f"people/{head}": density.sum() / loss.density_scale for head, density in maps.items()}
    # The loss is a sum over the batch, so the devices' gradients add up.
    gradients, totals = jax.lax.psum((gradients, totals), AXIS)

    rate = settings.schedule.rate(state.crops_seen, settings.length)
    directions, optimizer_state = optimizer.transformation.update(gradients, state.optimizer_state, params)
    variables = {"params": optimizer.moved(params, map_frozen(network, directions, jnp.zeros_like), rate), **statistics}
    crops_seen = state.crops_seen + len(batch.inputs) * jax.lax.axis_size(AXIS)
    averaged = optimizer.average(state.averaged, variables, state.step)
    return TrainState(state.step + 1, crops_seen, variables, optimizer_state, averaged), totals | {
        "learning_rate": rate
    }
