"""Makes sure that a workdir is this run's alone, and that all hosts see it."""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath

from chs_jax.training import hosts
from chs_jax.weights.workdir import (
    LOCK_FILE,
    TOKEN_FILE,
)
from tfds_builders.common.buckets import is_remote, names_in
from tfds_builders.common.errors import InputError
from tfds_builders.common.lease import Lease


class Claim:
    """The right to write to a workdir. Only a lease on a bucket can be lost."""

    def __init__(self, lease: Lease | None = None) -> None:
        self._lease = lease

    def check(self) -> None:
        """Raises if the workdir is known to be lost. It costs nothing."""
        if self._lease:
            self._lease.check()

    def confirm(self) -> None:
        """Raises unless the workdir is still this run's. Call it before each write."""
        if self._lease:
            self._lease.confirm()


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[Claim]:
    """Every host calls this. It refuses a workdir that is in use, or that the hosts do not share."""
    with contextlib.ExitStack() as stack:
        held, token = Claim(), uuid.uuid4().hex
        if hosts.is_leader():
            held = stack.enter_context(_lease(workdir) if is_remote(workdir) else _lock(workdir))
            (workdir / TOKEN_FILE).write_text(token)
        _expect_token(workdir, hosts.gather(token)[0])
        hosts.gather(None)
        yield held


def _in_use(workdir: epath.Path) -> InputError:
    return InputError(f"Another trainer is running in {workdir}. Stop it, or choose another --workdir.")


@contextlib.contextmanager
def _lock(workdir: epath.Path) -> Iterator[Claim]:
    """The operating system releases this lock when its holder dies."""
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(workdir / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout as error:
        raise _in_use(workdir) from error
    with held:
        yield Claim()


@contextlib.contextmanager
def _lease(workdir: epath.Path) -> Iterator[Claim]:
    lease = Lease(workdir)
    if not lease.acquire():
        raise _in_use(workdir)
    with lease:
        yield Claim(lease)


def _expect_token(workdir: epath.Path, token: str) -> None:
    for _ in range(20):  # A network disk may show a new file a little late.
        with contextlib.suppress(FileNotFoundError):
            if (workdir / TOKEN_FILE).read_text() == token:
                return
        time.sleep(0.5)
    raise InputError(f"The hosts do not share {workdir}. Give a --workdir on a shared disk or on gs://.")


def read_json(path: epath.Path) -> dict[str, Any] | None:
    """Every host calls this, and gets what the leader finds."""
    return hosts.on_leader(lambda: json.loads(path.read_bytes()) if path.name in names_in(path.parent) else None)
