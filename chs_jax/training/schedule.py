"""The batch size and what changes as a run goes on. Schedules follow epochs, whatever the batch."""

import dataclasses
import math

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tfds_builders.errors import InputError

PAPER_BATCH = 8


@dataclasses.dataclass(frozen=True)
class Schedule:
    images: int
    epochs: int
    learning_rate: float = 4e-5
    final_rate_ratio: float = 0.1
    # The cosine's half period. None: the whole run.
    cosine_epochs: int | None = None
    warmup_epochs: float = 0.0

    @property
    def total_crops(self) -> int:
        return self.images * self.epochs

    def progress(self, crops_seen: Int[Array, ""]) -> Float[Array, ""]:
        return (crops_seen // self.images) / self.epochs

    def rate(self, crops_seen: Int[Array, ""]) -> Float[Array, ""]:
        cosine = (1 + jnp.cos(jnp.pi * (crops_seen // self.images) / (self.cosine_epochs or self.epochs))) / 2
        warmth = jnp.minimum((crops_seen + 1) / max(self.warmup_epochs * self.images, 1), 1)
        return self.learning_rate * warmth * (self.final_rate_ratio + (1 - self.final_rate_ratio) * cosine)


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
