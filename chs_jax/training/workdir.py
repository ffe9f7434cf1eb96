"""Makes sure that a workdir is this run's alone, seen by all hosts, and holds no other run."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config
from chs_jax.config.loading import flatten
from chs_jax.training import hosts
from chs_jax.weights.folder import write_atomically
from chs_jax.weights.workdir import saved_steps
from tfds_builders.errors import InputError
from tfds_builders.storage import is_remote

# These say where and how a run proceeds, not what it computes.
FREE_ON_RESUME = frozenset(
    ["checkpoint_minutes", "data.cache", "data.source", "encoder_weights", "init_from", "log_every_steps", "precision"]
)
LEASE_SECONDS = 10.0


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[None]:
    """Every host calls this. It refuses a workdir that is in use, or that the hosts do not share."""
    with contextlib.ExitStack() as stack:

        def lead() -> str:
            workdir.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lease(workdir) if is_remote(workdir) else _lock(workdir))
            token = uuid.uuid4().hex
            (workdir / ".token").write_text(token)
            return token

        token = hosts.on_leader(lead)
        hosts.on_each(lambda: _expect_token(workdir, token))
        yield


def _in_use(workdir: epath.Path) -> InputError:
    return InputError(f"Another trainer is running in {workdir}. Stop it, or choose another --workdir.")


@contextlib.contextmanager
def _lock(workdir: epath.Path) -> Iterator[None]:
    """The operating system releases this lock when its holder dies."""
    try:
        held = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise _in_use(workdir) from error
    with held:
        yield


@contextlib.contextmanager
def lease(workdir: epath.Path) -> Iterator[None]:
    """Buckets have no locks, so a trainer keeps rewriting a file. One that stays the same belongs to a dead trainer."""
    path, stop = workdir / ".lease", threading.Event()

    def claim_and_wait(seconds: float) -> None:
        mine = uuid.uuid4().hex
        path.write_text(mine)
        time.sleep(seconds)
        if not path.exists() or path.read_text() != mine:
            raise _in_use(workdir)

    def renew() -> None:
        while not stop.wait(LEASE_SECONDS):
            with contextlib.suppress(OSError):  # The next renewal may get through.
                path.write_text(uuid.uuid4().hex)

    claim_and_wait(3 * LEASE_SECONDS if path.exists() else LEASE_SECONDS / 10)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        stop.set()
        renewer.join()
        path.unlink(missing_ok=True)


def _expect_token(workdir: epath.Path, token: str) -> None:
    for _ in range(20):  # A network disk may show a new file a little late.
        with contextlib.suppress(FileNotFoundError):
            if (workdir / ".token").read_text() == token:
                return
        time.sleep(0.5)
    raise InputError(f"The hosts do not share {workdir}. Give a --workdir on a shared disk or on gs://.")


def record_run(workdir: epath.Path, config: ConfigDict, resolved: dict[str, Any]) -> None:
    """Saves the config and what was derived from it, unless that would change the meaning of a run under way."""
    path = workdir / "config.json"
    current = json.loads(json.dumps({"config": config.to_dict(), "resolved": resolved}))
    if saved_steps(workdir):
        try:
            saved = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged. Restore it, or choose another --workdir.") from error
        # A key that is newer than the run had its default value in it.
        before = json.loads(json.dumps(flatten(default_config()))) | traverse_util.flatten_dict(
            saved["config"], sep="."
        )
        now = traverse_util.flatten_dict(current["config"], sep=".")
        changes = [
            f"{key} was {before[key]}, is {now[key]}"
            for key in now
            if key not in FREE_ON_RESUME and before[key] != now[key]
        ]
        if not changes and saved["resolved"]["data_digest"] != resolved["data_digest"]:
            changes.append("the images or labels in data.source have changed")
        if changes:
            raise InputError(
                f"{workdir} holds a different run: {'; '.join(changes)}. Undo that to resume it, or choose another "
                f"--workdir, with --config.init_from={workdir} to start from its weights."
            )
        current["config"] |= {key: saved["config"][key] for key in ("encoder_weights", "init_from")}
    else:
        _refuse_to_overwrite(workdir)
    write_atomically(path, json.dumps(current, indent=1).encode())


def _refuse_to_overwrite(workdir: epath.Path) -> None:
    """A new run may replace only the config of a run that ended before its first checkpoint."""
    taken = [name for name in ("model", "model.json", "results.json") if (workdir / name).exists()]
    if (workdir / "config.json").exists() and b'"data_digest"' not in (workdir / "config.json").read_bytes():
        taken.append("config.json")
    if taken:
        raise InputError(f"{workdir} already holds {taken[0]}, but no run to resume. Choose another --workdir.")
