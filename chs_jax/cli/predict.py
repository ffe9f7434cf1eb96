"""chs predict"""

import argparse
import contextlib
import json
import logging
import sys
from typing import Any

from tqdm import tqdm

from chs_jax.cli.outputs import guard_outputs, printable
from chs_jax.predict.counter import load
from chs_jax.predict.files import FileCounter, drawings_of, find_media, is_video
from chs_jax.predict.regions import read_regions
from chs_jax.predict.tables import csv_rows
from tfds_builders.errors import InputError

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> int:
    paths = find_media(flags.paths)
    regions = read_regions(flags.regions) if flags.regions else {}
    drawings = [drawing for path in paths for drawing in drawings_of(path, flags.heatmaps)] if flags.heatmaps else []
    guard_outputs([*drawings, flags.csv], inputs=[*paths, flags.regions])
    counter = load(flags.model, precision=flags.precision)
    if counter.model.mask:
        log.info("This model counts only inside the mask that it was trained with.")
    if flags.heatmaps:
        flags.heatmaps.mkdir(parents=True, exist_ok=True)
    has_video = any(map(is_video, paths))
    columns = ["path", *["frame", "time"] * has_video, "count", *(f"count_{head}" for head in counter.heads)]
    columns += [*(f"region:{name}" for name in regions), *["points"] * flags.points]

    outcomes = FileCounter(counter, regions, flags.points, flags.heatmaps, flags.interval).count(paths)
    total, failures = None if has_video else len(paths), 0
    table = csv_rows(flags.csv, columns) if flags.csv else contextlib.nullcontext(None)
    with table as write_row, contextlib.closing(outcomes):
        for outcome in tqdm(outcomes, "Counting", total, leave=False, unit="image", disable=total == 1 or None):
            if isinstance(outcome, InputError):
                log.error("%s", outcome)
                failures += 1
                continue
            tqdm.write(json.dumps(outcome) if flags.json else _as_text(outcome))
            sys.stdout.flush()
            if write_row:
                write_row(_as_row(outcome))
    if failures:
        log.error("%d of %d files could not be counted in full.", failures, len(paths))
    return 1 if failures else 0


def _as_text(result: dict[str, Any]) -> str:
    fields = [f"{result['count']:.1f}", result["path"], *([f"{result['time']:.2f} s"] if "time" in result else [])]
    fields += [f"{name}: {count:.1f}" for name, count in result.get("regions", {}).items()]
    fields += [f"{x},{y}" for x, y in result.get("points", [])]
    return "\t".join(map(printable, fields))


def _as_row(result: dict[str, Any]) -> dict[str, Any]:
    return {
        **result,
        **{f"count_{head}": count for head, count in result["head_counts"].items()},
        **{f"region:{name}": count for name, count in result.get("regions", {}).items()},
        "points": json.dumps(result.get("points")),
    }
