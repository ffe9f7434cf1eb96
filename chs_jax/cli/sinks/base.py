"""What an output format has to provide."""

import abc
import contextlib
from collections.abc import Sequence
from pathlib import Path

from chs_jax.cli.outputs import Output
from chs_jax.predict.files import Result


class Sink(abc.ABC):
    # The files that it will write, which are checked before any work starts.
    outputs: Sequence[Output] = ()

    def __init__(self, *, points: bool) -> None:
        self._has_points = points

    def during_command(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def during_file(self, path: Path) -> contextlib.AbstractContextManager[object]:
        """Surrounds the writing of one input's results, and sees its error if it has one."""
        return contextlib.nullcontext()

    def prepare(self, result: Result) -> None:
        """For slow work that needs no order. Several threads call this, ahead of `write`."""
        if self._has_points:
            _ = result.prediction.points_xy  # The prediction keeps them.

    @abc.abstractmethod
    def write(self, result: Result) -> None:
        """Takes the results in order."""

    def _points(self, result: Result) -> list[list[float]]:
        return result.prediction.points_xy.round(1).tolist() if self._has_points else []


def origin_of(result: Result) -> dict[str, str | float]:
    """The fields that say which picture or frame was counted."""
    frame = {"frame": result.frame.number, "time": round(result.frame.seconds, 6)} if result.frame else {}
    return {"path": str(result.path), **frame}
