"""Several hosts as one trainer: messages between them, and one end for all.

Messages go through the coordinator's key-value store. Unlike a collective on the devices, that has no deadline and can
be read while the devices are blocked. On a single machine nothing here opens a port.
"""

import contextlib
import itertools
import logging
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
from jax.experimental import multihost_utils

from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
# How long a host may take, after another has failed, to finish a save and give up the workdir.
_GRACE_SECONDS = 5.0
_rounds = itertools.count()
_exiting = threading.Lock()


def _connection() -> Any:
    # JAX has no public way to its store. Imported here, so that a single machine never depends on it.
    from jax._src.distributed import global_state

    return global_state


def count() -> int:
    return _connection().num_processes if jax.distributed.is_initialized() else 1


def index() -> int:
    """As the launcher counts. Unlike `jax.process_index`, it is known before the devices have started."""
    return _connection().process_id if jax.distributed.is_initialized() else 0


def is_leader() -> bool:
    """The leader runs the coordinator, and alone writes to the workdir."""
    return index() == 0


def gather[Value](value: Value) -> list[Value]:
    """Every host's small Python value, on every host. It waits for as long as the slowest takes."""
    if count() == 1:
        return [value]
    number = next(_rounds)
    _post(f"gather/{number}", index(), value)
    pause = _POLL_SECONDS / 64
    while len(values := _posted(f"gather/{number}")) < count():
        if _posted("failure"):
            raise InputError("Another host has failed.")
        time.sleep(pause := min(2 * pause, _POLL_SECONDS))
    # Every host has posted for this round, so all have read the one before.
    _connection().client.key_value_delete(f"chs/gather/{number - 1}/{index()}")
    return [values[host] for host in range(count())]


def on_leader[Value](function: Callable[[], Value]) -> Value:
    """Runs `function` on the leader, and gives every host its small result."""
    result: Any = function() if is_leader() else None
    return gather(result)[0]


def from_leader[Value](arrays: Value) -> Value:
    """The leader's tree of arrays, on every host."""
    if count() == 1:
        return arrays
    gather(None)  # The first collective fails unless all hosts reach it within 30 seconds.
    return multihost_utils.broadcast_one_to_all(arrays, is_source=is_leader())


def announce(topic: str) -> None:
    """Tells the other hosts without waiting for them."""
    if count() > 1:
        _post(topic, index(), None)


def announced(topic: str) -> bool:
    return count() > 1 and bool(_posted(topic))


def _post(topic: str, slot: int, value: Any) -> None:
    """The first value in a slot stays."""
    try:
        _connection().client.key_value_set_bytes(f"chs/{topic}/{slot}", pickle.dumps(value))
    except jax.errors.JaxRuntimeError as error:
        if "ALREADY_EXISTS" not in str(error):
            raise


def _posted(topic: str) -> dict[int, Any]:
    entries = _connection().client.key_value_dir_get_bytes(f"chs/{topic}/")
    return {int(key.rpartition("/")[2]): pickle.loads(value) for key, value in entries}


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """An error on any host ends the process on all of them with its message, even those blocked in a collective."""
    if count() == 1:
        yield
        return
    done = threading.Event()

    def watch() -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # JAX ends the process if the coordinator has died.
            while not done.wait(_POLL_SECONDS):
                if failure := _posted("failure"):
                    time.sleep(_GRACE_SECONDS)
                    _exit(*failure[0])

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
        gather(None)
    except (Exception, KeyboardInterrupt) as error:
        failure = _describe(error)
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            _post("failure", 0, failure)
            failure = _posted("failure")[0]  # The first error is the cause of the others.
        _exit(*failure)
    done.set()
    watcher.join()


def _describe(error: BaseException) -> tuple[str, int]:
    """The message and the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return f"Host {index()} was interrupted. Run the same command to resume.", 130
    if isinstance(error, InputError | OSError):
        return f"error on host {index()}: {error}", 1
    trace = "".join(traceback.format_exception(error))
    return f"{trace}Training failed on host {index()}, or another host has died. Start the job again to resume.", 1


def _exit(message: str, status: int) -> NoReturn:
    _exiting.acquire()
    log.error("%s", message)
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        announce("exit")
        # The store ends with the leader, and the others must have read the message by then.
        deadline = time.monotonic() + 2 * _GRACE_SECONDS
        while is_leader() and len(_posted("exit")) < count() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        time.sleep(_POLL_SECONDS if is_leader() else 0)
    os._exit(status)  # An orderly exit would wait for hosts that are dead or blocked.
