"""Turns SIGTERM and Ctrl-C into a request that the trainer grants once it has saved."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

from chs_jax.signals import on_signals
from chs_jax.training import hosts


class Interrupted(KeyboardInterrupt):
    """A signal asked the run to stop, and it has saved itself. Every host raises this at the same point."""

    @classmethod
    def at(cls, step: int) -> Interrupted:
        return cls(f"Stopped and saved at step {step}. Run the same command to resume.")


class StopRequest:
    def __init__(self) -> None:
        self._signals: list[int] = []

    def here(self) -> bool:
        return bool(self._signals)

    def anywhere(self) -> bool:
        """The hosts may learn of it at different moments."""
        return self.here() or hosts.announced("stop")

    def receive(self, number: int, frame: Any = None) -> None:
        """A second Ctrl-C stops at once."""
        if number == signal.SIGINT and number in self._signals:
            raise KeyboardInterrupt
        self._signals.append(number)
        hosts.announce("stop")


@contextlib.contextmanager
def stop_request() -> Iterator[StopRequest]:
    request = StopRequest()
    with on_signals(request.receive):
        yield request
