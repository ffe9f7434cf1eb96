"""A row of a CSV file for each result."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from chs_jax.cli.outputs import Output
from chs_jax.cli.sinks.base import Sink, origin_of
from chs_jax.cli.tables import csv_rows
from chs_jax.predict.files import Result
from chs_jax.predict.video import is_video

_HEADER = rb'"path",("frame","time",)?"count"(,"(count_\w+|region:([^"]|"")*|interval_\w+|points)")+\r\n'


class TableSink(Sink):
    def __init__(self, table: Path, paths: Sequence[Path], *, points: bool) -> None:
        super().__init__(points=points)
        self._table, self.outputs = table, [Output(table, _HEADER)]
        # Where there is a video, a picture's row has these columns too, and leaves them empty.
        self._first_columns = dict.fromkeys(["path", "frame", "time"] if any(map(is_video, paths)) else [])

    @contextlib.contextmanager
    def during_command(self) -> Iterator[None]:
        with csv_rows(self._table) as self._write_row:
            yield

    def write(self, result: Result) -> None:
        row: dict[str, Any] = {**self._first_columns, **origin_of(result), "count": result.prediction.count}
        row |= {f"count_{head}": count for head, count in result.prediction.head_counts.items()}
        row |= {f"region:{name}": count for name, count in result.regions.items()}
        if interval := result.prediction.interval:
            row["interval_low"], row["interval_high"] = interval
        if self._has_points:
            row["points"] = json.dumps(self._points(result))
        self._write_row(row)
