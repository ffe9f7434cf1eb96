"""A row of a CSV file for each result."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from chs_jax.cli.outputs import Output
from chs_jax.cli.sinks.base import Sink, origin_of
from chs_jax.cli.tables import csv_rows
from chs_jax.predict.answers import per_square_metre, rounded_points
from chs_jax.predict.files import Result
from chs_jax.predict.video import is_video
from chs_jax.streams import Source

_HEADER = (
    rb'"path",("frame","time",("clock","gap",)?)?"count"'
    rb'(,"(count_\w+|(region|per_square_metre):([^"]|"")*|interval_\w+|points)")+\r\n'
)


class TableSink(Sink):
    def __init__(self, table: Path, paths: Sequence[Source], *, points: bool) -> None:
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
        row |= {f"region:{name}": own.people for name, own in result.regions.items()}
        row |= {f"per_square_metre:{name}": value for name, value in per_square_metre(result.regions).items()}
        if interval := result.prediction.interval:
            row["interval_low"], row["interval_high"] = interval
        if self._has_points:
            row["points"] = json.dumps(rounded_points(result.prediction))
        self._write_row(row)
