"""Records a run's config in its workdir, and refuses to resume it as a different run."""

import json
import logging
from typing import Any

from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from chs_jax.config.defaults import default_config
from chs_jax.config.loading import as_json, flatten
from chs_jax.weights.checkpoint import saved_steps
from chs_jax.weights.folder import DESCRIPTION_FILE, with_tuples, write_atomically
from chs_jax.weights.workdir import (
    CONFIG_FILE,
    MODEL_FOLDER,
    REHEARSAL_FILE,
    RESULTS_FILE,
    START_FILE,
)
from tfds_builders.common.buckets import storage_errors
from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)

# These say where and how a run proceeds, not what it computes.
FREE_ON_RESUME = frozenset(
    [
        "checkpoint_minutes",
        "data.cache",
        "data.mask",
        "data.source",
        "data.unlabelled",
        "encoder_weights",
        "init_from",
        "log_every_steps",
        "precision",
        "licence",
        "teacher_encoder_weights",
    ]
)


def resumed_settings(workdir: epath.Path) -> dict[str, Any] | None:
    """The config of the run under way in `workdir`, by dotted key."""
    with storage_errors(workdir):
        saved = _saved_run(workdir)
    return saved and _settings(saved)


def _saved_run(workdir: epath.Path) -> dict[str, Any] | None:
    if not saved_steps(workdir):
        return None
    path = workdir / CONFIG_FILE
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it, or choose another --workdir.") from error


def _settings(run: dict[str, Any]) -> dict[str, Any]:
    # A key that is newer than the run had its default value in it.
    return flatten(default_config()) | with_tuples(traverse_util.flatten_dict(run["config"], sep="."))


def record_run(workdir: epath.Path, config: ConfigDict, resolved: dict[str, Any]) -> None:
    """Saves the config and what was derived from it, unless that would change the meaning of a run under way."""
    path = workdir / CONFIG_FILE
    current = {"config": as_json(config), "resolved": resolved}
    if saved := _saved_run(workdir):
        before, now = _settings(saved), _settings(current)
        is_extended = now["epochs"] > before["epochs"]
        free = FREE_ON_RESUME | {"epochs"} if is_extended else FREE_ON_RESUME
        changes = [
            f"{key} was {before[key]}, is {now[key]}" for key in now if key not in free and before[key] != now[key]
        ]
        if not changes and saved["resolved"]["data_digest"] != resolved["data_digest"]:
            changes.append("the images or labels in data.source have changed, or data.mask or data.unlabelled has")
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
    config = workdir / CONFIG_FILE
    if not (config.exists() and b'"data_digest"' in config.read_bytes()):
        taken += [name for name in (CONFIG_FILE, START_FILE, REHEARSAL_FILE) if (workdir / name).exists()]
    if taken:
        raise InputError(f"{workdir} already holds {taken[0]}, but no run to resume. Choose another --workdir.")
