"""The loss of a batch: the paper's term, an optional one on pooled counts, and any of the user's own."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from chs_jax.data.batch import Batch
from chs_jax.model import loss as paper
from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import FRACTION, NOT_NEGATIVE, POSITIVE, SIZES, Rule, Settings


class LossInputs(NamedTuple):
    """What a function in `loss.terms` is given. It returns a scalar: the sum over these crops, not their mean.

    >>> def count_error(inputs: chs_jax.LossInputs):
    ...     labelled = inputs.is_person.sum(axis=1)
    ...     return sum(abs(cells.sum(axis=(1, 2)) - labelled).sum() for cells in inputs.maps.values())
    """

    # People in each cell: by each head, and by the labels.
    maps: dict[str, Float[Array, "batch rows columns"]]
    density: Float[Array, "batch rows columns"]
    # In the crop's pixels. Every crop has the same number of slots, and `is_person` marks those that are in use.
    points_xy: Float[Array, "batch slots 2"]
    is_person: Bool[Array, "batch slots"]
    # Pixels along the side of a cell.
    stride: int
    # epoch / epochs.
    progress: Float[Array, ""]


def describe_term(term: Any) -> str:
    """The same text in every process, so that a resume can tell whether the loss has changed."""
    return getattr(term, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", repr(term))


_TERMS = Rule(
    "functions or frozen dataclasses with __call__, set in a config file",
    lambda terms: all(callable(term) and term.__hash__ for term in terms),
)


@dataclasses.dataclass(frozen=True)
class Loss(Settings):
    """The config's `loss` section."""

    max_noise_ratio: Annotated[float, FRACTION] = paper.MAX_NOISE_RATIO
    max_blend: Annotated[float, FRACTION] = paper.MAX_BLEND
    density_scale: Annotated[float, POSITIVE] = paper.DENSITY_SCALE
    squared_weight: Annotated[float, NOT_NEGATIVE] = 1.0
    pooled_weight: Annotated[float, NOT_NEGATIVE] = 0.0
    pooled_sides: Annotated[tuple[int, ...], SIZES] = (32, 128)
    # In a run with a `teacher`, its share of the target. The labels have the rest.
    teacher_share: Annotated[float, FRACTION] = 0.5
    terms: Annotated[tuple[Callable[[LossInputs], Array], ...], _TERMS] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.squared_weight or (self.pooled_weight and self.pooled_sides) or self.terms):
            raise InputError("squared_weight must be over 0 where the loss has no other term.")

    def __call__(self, maps: dict[str, Array], batch: Batch, stride: int, progress: Array) -> dict[str, Array]:
        """The total as "loss", and each of `terms` as "loss/NAME". `maps` are as the network returns them."""
        target = jnp.asarray(batch.people) * self.density_scale
        total = self.squared_weight * self._squared_error(maps, target, progress) if self.squared_weight else 0
        for density, side in itertools.product(maps.values(), self.pooled_sides if self.pooled_weight else ()):
            total += self.pooled_weight * paper.pooled_count_error(density, target, side // stride)
        own = self._own_terms(maps, batch, stride, progress) if self.terms else {}
        return {"loss": sum(own.values(), jnp.asarray(total, jnp.float32)), **own}

    def _squared_error(self, maps: dict[str, Array], target: Array, progress: Array) -> Array:
        if len(maps) == 1:
            return paper.squared_error(next(iter(maps.values())), target)
        noise = {"max_noise_ratio": self.max_noise_ratio, "max_blend": self.max_blend}
        return paper.cross_head_loss(maps["conv"], maps["transformer"], target, progress=progress, **noise)

    def _own_terms(self, maps: dict[str, Array], batch: Batch, stride: int, progress: Array) -> dict[str, Array]:
        people = {head: density / self.density_scale for head, density in maps.items()}
        density, points_xy, is_person = map(jnp.asarray, (batch.people, batch.points_xy, batch.is_person))
        inputs = LossInputs(people, density, points_xy, is_person, stride, progress)
        values: dict[str, Array] = {}
        for term in self.terms:
            name, value = describe_term(term).partition("(")[0], jnp.asarray(term(inputs), jnp.float32)
            if value.shape:
                raise InputError(f"loss.terms: {name} must return a scalar, not an array of shape {value.shape}.")
            values[f"loss/{name}"] = values.get(f"loss/{name}", 0) + value
        return values
