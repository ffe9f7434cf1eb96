"""A line on standard output for each result."""

import json
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from chs_jax.cli.outputs import printable
from chs_jax.cli.sinks.base import Sink, origin_of
from chs_jax.cli.sinks.drawings import drawings_of
from chs_jax.predict.files import Result


class TextSink(Sink):
    def write(self, result: Result) -> None:
        fields = [f"{result.prediction.count:.1f}", str(result.path)]
        fields += [f"{result.frame.seconds:.2f} s"] if result.frame else []
        fields += [f"{name}: {count:.1f}" for name, count in result.regions.items()]
        fields += [f"{x},{y}" for x, y in self._points(result)]
        _print("\t".join(map(printable, fields)))


class JsonSink(Sink):
    def __init__(self, heatmaps: Path | None, *, points: bool) -> None:
        super().__init__(points=points)
        self._heatmaps = heatmaps

    def write(self, result: Result) -> None:
        prediction, (width, height) = result.prediction, result.picture.size
        fields: dict[str, Any] = {**origin_of(result), "count": prediction.count, "head_counts": prediction.head_counts}
        fields |= {"width": width, "height": height}
        if prediction.interval:
            fields["interval"] = prediction.interval
        if result.regions:
            fields["regions"] = result.regions
        if self._has_points:
            fields["points"] = self._points(result)
        if self._heatmaps and not result.frame:
            fields["heatmap"] = str(*drawings_of(result.path, self._heatmaps))
        _print(json.dumps(fields))


def _print(line: str) -> None:
    tqdm.write(line)  # Above the progress bar.
    sys.stdout.flush()
