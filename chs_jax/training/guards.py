"""Stops a run that has gone wrong before it can replace a good checkpoint or waste a day."""

import collections
import math
from collections.abc import Mapping

from tfds_builders.common.errors import InputError

# A head has collapsed if it predicts nobody in this many consecutive batches that have people in them.
COLLAPSE_STEPS = 50


class TrainingError(InputError):
    """The run cannot go on as it is set up. Its checkpoints are intact."""

    @classmethod
    def diverged(cls, symptom: str) -> TrainingError:
        return cls(
            f"{symptom}. The checkpoints saved so far are intact. "
            "Train in a new workdir with a lower optimizer.learning_rate."
        )


class StepWatch:
    """Looks at each step's metrics."""

    def __init__(self, heads: tuple[str, ...]) -> None:
        self._heads = heads
        self._silent_steps: collections.Counter[str] = collections.Counter()

    def check(self, step: int, metrics: Mapping[str, float]) -> None:
        if not math.isfinite(metrics["loss"]):
            raise TrainingError.diverged(f"The loss is {metrics['loss']} at step {step}")
        for head in self._heads:
            if metrics[f"people/{head}"] > 0:
                self._silent_steps[head] = 0
            elif metrics["people/labelled"] > 0:
                self._silent_steps[head] += 1
            if self._silent_steps[head] >= COLLAPSE_STEPS:
                raise TrainingError.diverged(
                    f"The {head} head has collapsed: by step {step} it has predicted nobody for {COLLAPSE_STEPS} "
                    "steps, and no gradient passes its last ReLU"
                )
