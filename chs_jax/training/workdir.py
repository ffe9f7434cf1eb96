"""Makes sure that a workdir is this run's alone, seen by all hosts, and holds no other run."""

import contextlib
import json
import logging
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
from chs_jax.weights.folder import DESCRIPTION_FILE, with_tuples, write_atomically
from chs_jax.weights.workdir import saved_steps
from tfds_builders.buckets import is_remote, names_in, storage_errors
from tfds_builders.errors import InputError
from tfds_builders.lease import Lease

log = logging.getLogger(__name__)

MODEL_FOLDER, RESULTS_FILE = "model", "results.json"
START_FILE, REHEARSAL_FILE = "start.json", "rehearsal.safetensors"
_CONFIG_FILE = "config.json"
# These say where and how a run proceeds, not what it computes.
FREE_ON_RESUME = frozenset(
    [
        "checkpoint_minutes",
        "data.cache",
        "data.mask",
        "data.source",
        "encoder_weights",
        "init_from",
        "log_every_steps",
        "precision",
    ]
)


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
            (workdir / ".token").write_text(token)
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
        held = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise _in_use(workdir) from error
    with held:
        yield Claim()


@contextlib.contextmanager
def _lease(workdir: epath.Path) -> Iterator[Claim]:
    lease = Lease(workdir)
    if not lease.acquire():
        raise _in_use(workdir)
    try:
        yield Claim(lease)
    finally:
        lease.release()


def _expect_token(workdir: epath.Path, token: str) -> None:
    for _ in range(20):  # A network disk may show a new file a little late.
        with contextlib.suppress(FileNotFoundError):
            if (workdir / ".token").read_text() == token:
                return
        time.sleep(0.5)
    raise InputError(f"The hosts do not share {workdir}. Give a --workdir on a shared disk or on gs://.")


def read_json(path: epath.Path) -> dict[str, Any] | None:
    """Every host calls this, and gets what the leader finds."""
    return hosts.on_leader(lambda: json.loads(path.read_bytes()) if path.name in names_in(path.parent) else None)


def resumed_settings(workdir: epath.Path) -> dict[str, Any] | None:
    """The config of the run under way in `workdir`, by dotted key."""
    with storage_errors(workdir):
        saved = _saved_run(workdir)
    return saved and _settings(saved)


def _saved_run(workdir: epath.Path) -> dict[str, Any] | None:
    if not saved_steps(workdir):
        return None
    path = workdir / _CONFIG_FILE
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it, or choose another --workdir.") from error


def _settings(run: dict[str, Any]) -> dict[str, Any]:
    # A key that is newer than the run had its default value in it.
    return flatten(default_config()) | with_tuples(traverse_util.flatten_dict(run["config"], sep="."))


def record_run(workdir: epath.Path, config: ConfigDict, resolved: dict[str, Any]) -> None:
    """Saves the config and what was derived from it, unless that would change the meaning of a run under way."""
    path = workdir / _CONFIG_FILE
    current = json.loads(json.dumps({"config": config.to_dict(), "resolved": resolved}))
    if saved := _saved_run(workdir):
        before, now = _settings(saved), _settings(current)
        is_extended = now["epochs"] > before["epochs"]
        free = FREE_ON_RESUME | {"epochs"} if is_extended else FREE_ON_RESUME
        changes = [
            f"{key} was {before[key]}, is {now[key]}" for key in now if key not in free and before[key] != now[key]
        ]
        if not changes and saved["resolved"]["data_digest"] != resolved["data_digest"]:
            changes.append("the images or labels in data.source have changed, or data.mask has")
        if changes:
            raise InputError(
                f"{workdir} holds a different run: {'; '.join(changes)}. Undo that to resume it, or choose another "
                f"--workdir, with --config.init_from={workdir} to start from its weights."
            )
        if is_extended:
            log.info(
                "Extending the run from %d to %d epochs. The learning rate, the noise ratio and the freezing of the "
                "statistics go on as in a run of the new length.",
                before["epochs"],
                now["epochs"],
            )
        current["config"] |= {key: saved["config"][key] for key in ("encoder_weights", "init_from")}
    else:
        _refuse_to_overwrite(workdir)
    write_atomically(path, json.dumps(current, indent=1).encode())


def _refuse_to_overwrite(workdir: epath.Path) -> None:
    """A new run may replace only what a run has left that ended before its first checkpoint."""
    taken = [name for name in (MODEL_FOLDER, DESCRIPTION_FILE, RESULTS_FILE) if (workdir / name).exists()]
    config = workdir / _CONFIG_FILE
    if not (config.exists() and b'"data_digest"' in config.read_bytes()):
        taken += [name for name in (_CONFIG_FILE, START_FILE, REHEARSAL_FILE) if (workdir / name).exists()]
    if taken:
        raise InputError(f"{workdir} already holds {taken[0]}, but no run to resume. Choose another --workdir.")
