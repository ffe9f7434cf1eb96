"""What an output format has to provide."""

import abc
import contextlib
from collections.abc import Sequence

from chs_jax.cli.outputs import Output
from chs_jax.predict.files import Result
from chs_jax.streams import Source


class Sink(abc.ABC):
    # The files that it will write, which are checked before any work starts.
    outputs: Sequence[Output] = ()

    def __init__(self, *, points: bool) -> None:
        self._has_points = points

    def during_command(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def during_file(self, path: Source) -> contextlib.AbstractContextManager[object]:
        """Surrounds the writing of one input's results, and sees its error if it has one."""
        return contextlib.nullcontext()

    def prepare(self, result: Result) -> None:
        """For slow work that needs no order. Several threads call this, ahead of `write`."""
        if self._has_points:
            _ = result.prediction.points_xy  # The prediction keeps them.

    @abc.abstractmethod
    def write(self, result: Result) -> None:
        """Takes the results in order."""


def origin_of(result: Result) -> dict[str, str | float]:
    """The fields that say which picture or frame was counted."""
    fields: dict[str, str | float] = {"path": str(result.path)}
    if frame := result.frame:
        fields |= {"frame": frame.number, "time": round(frame.seconds, 6)}
        if frame.clock:
            fields |= {"clock": frame.clock.isoformat(timespec="milliseconds"), "gap": round(frame.gap, 3)}
    return fields
