"""A line on standard output for each result."""

import json
import sys
from pathlib import Path

from tqdm import tqdm

from chs_jax.cli.outputs import printable
from chs_jax.cli.sinks.base import Sink, origin_of
from chs_jax.cli.sinks.drawings import drawings_of
from chs_jax.predict.answers import json_fields, rounded_points
from chs_jax.predict.files import Result

_POINTS_ON_A_TERMINAL = 4


class TextSink(Sink):
    def write(self, result: Result) -> None:
        fields = [f"{result.prediction.count:.1f}", str(result.path)]
        if frame := result.frame:
            fields += [f"{frame.seconds:.2f} s", *([frame.clock.isoformat(timespec="seconds")] if frame.clock else [])]
        fields += [f"{name}: {count}" for name, count in result.regions.items()]
        points = [f"{x},{y}" for x, y in rounded_points(result.prediction)] if self._has_points else []
        if sys.stdout.isatty() and (more := points[_POINTS_ON_A_TERMINAL:]):
            points[_POINTS_ON_A_TERMINAL:] = [f"and {len(more)} more: add --csv=FILE for all"]
        _print("\t".join(map(printable, fields + points)))


class JsonSink(Sink):
    def __init__(self, heatmaps: Path | None, *, points: bool) -> None:
        super().__init__(points=points)
        self._heatmaps = heatmaps

    def write(self, result: Result) -> None:
        fields = origin_of(result) | json_fields(result.prediction, result.regions, points=self._has_points)
        if self._heatmaps and not result.frame:
            fields["heatmap"] = str(*drawings_of(result.path, self._heatmaps))
        _print(json.dumps(fields))


def _print(line: str) -> None:
    tqdm.write(line)  # Above the progress bar.
    sys.stdout.flush()
