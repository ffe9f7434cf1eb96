"""The batch size and what changes as a run goes on. Schedules follow epochs, whatever the batch."""

import dataclasses
import math
from typing import Annotated

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import FRACTION, NOT_NEGATIVE, POSITIVE, Settings

PAPER_BATCH = 8


@dataclasses.dataclass(frozen=True)
class RunLength:
    """Without `data.weights`, an epoch takes one crop from each training image."""

    crops_per_epoch: int
    epochs: int

    @property
    def total_crops(self) -> int:
        return self.crops_per_epoch * self.epochs

    def epochs_ended[Count: (int, Array)](self, crops_seen: Count) -> Count:
        return crops_seen // self.crops_per_epoch

    def progress(self, crops_seen: Int[Array, ""]) -> Float[Array, ""]:
        return self.epochs_ended(crops_seen) / self.epochs


@dataclasses.dataclass(frozen=True)
class Schedule(Settings):
    """With `Optimizer`, the config's `optimizer` section."""

    learning_rate: Annotated[float, POSITIVE] = 4e-5
    final_rate_ratio: Annotated[float, FRACTION] = 0.1
    # The cosine's half period. None: the whole run.
    cosine_epochs: Annotated[int | None, POSITIVE] = None
    warmup_epochs: Annotated[float, NOT_NEGATIVE] = 0.0
    freeze_statistics_at: Annotated[float, FRACTION] = 1.0

    def rate(self, crops_seen: Int[Array, ""], length: RunLength) -> Float[Array, ""]:
        cosine = (1 + jnp.cos(jnp.pi * length.epochs_ended(crops_seen) / (self.cosine_epochs or length.epochs))) / 2
        warm_up = jnp.minimum((crops_seen + 1) / max(self.warmup_epochs * length.crops_per_epoch, 1), 1)
        return self.learning_rate * warm_up * (self.final_rate_ratio + (1 - self.final_rate_ratio) * cosine)

    def freezes_statistics(self, crops_seen: int, length: RunLength) -> bool:
        return crops_seen >= self.freeze_statistics_at * length.total_crops


def fit_batch(requested: int | None, devices: int) -> tuple[int, float]:
    """Returns the global batch size and a factor for the learning rate.

    Left unset, the paper's batch grows to a multiple of the devices, and the rate with the square root of that growth.
    """
    if requested is None:
        batch_size = math.ceil(PAPER_BATCH / devices) * devices
        return batch_size, math.sqrt(batch_size / PAPER_BATCH)
    if requested % devices:
        first = max(1, requested // devices)
        sizes = ", ".join(str(multiple * devices) for multiple in range(first, first + 3))
        raise InputError(
            f"batch_size={requested} does not divide among {devices} devices. Use {sizes}, or leave it unset."
        )
    return requested, 1.0
