"""One update, on all devices at once."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.jax_utils
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from chs_jax.data.pipeline import Batch
from chs_jax.model.loss import cross_head_loss, squared_error
from chs_jax.model.network import CHSNet, Variables, normalise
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


@dataclasses.dataclass(frozen=True)
class Method:
    """All that the step depends on and that stays the same for a whole run."""

    network: CHSNet
    schedule: Schedule
    max_noise_ratio: float = 0.1
    max_blend: float = 1.0
    density_scale: float = 100.0
    l2: float = 1e-5
    seed: int = 0

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """Adam with L2 added to the gradient, which is not AdamW. The step applies the learning rate."""
        return optax.chain(optax.add_decayed_weights(self.l2), optax.scale_by_adam())

    def initial_state(self, variables: Variables) -> TrainState:
        return TrainState(jnp.int32(0), jnp.int32(0), variables, self.optimizer.init(variables["params"]))

    def loss(self, maps: dict[str, Array], target: Float[Array, "batch rows columns"], progress: Array) -> Array:
        if len(maps) == 1:
            return squared_error(*maps.values(), target)
        return cross_head_loss(
            maps["conv"],
            maps["transformer"],
            target,
            progress=progress,
            max_noise_ratio=self.max_noise_ratio,
            max_blend=self.max_blend,
        )


def train_step(method: Method, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
    """Runs on one device's share of the batch, inside a `pmap` over `AXIS`."""
    target = jnp.asarray(batch.people) * method.density_scale
    dropout_key = jax.random.fold_in(jax.random.key(method.seed), state.crops_seen + jax.lax.axis_index(AXIS))

    def loss_of(params: Any) -> tuple[Array, Any]:
        maps, statistics = method.network.clone(axis_name=AXIS).apply(
            {**state.variables, "params": params},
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
    params = jax.tree.map(lambda value, direction: value - rate * direction, params, directions)
    crops_seen = state.crops_seen + len(target) * jax.lax.axis_size(AXIS)
    new_state = TrainState(state.step + 1, crops_seen, {"params": params, **statistics}, optimizer_state)
    return new_state, {**totals, "learning_rate": rate}


def replicate(state: TrainState) -> TrainState:
    # Under any other axis name, the step would compile once for this state and again for its own output.
    return flax.jax_utils.replicate(state, axis_name=AXIS)


@functools.lru_cache(maxsize=4)
def parallel_step(method: Method) -> Callable[[TrainState, Batch], tuple[TrainState, Metrics]]:
    """Takes a replicated state, which it consumes, and a batch whose first axis runs over the local devices."""
    return jax.pmap(functools.partial(train_step, method), AXIS, donate_argnums=0)
