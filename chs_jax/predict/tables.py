"""CSV that is safe to open in a spreadsheet."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def csv_rows(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that writes the `columns` of one row straight to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="", buffering=1) as file:
        # Text is always quoted, since some spreadsheets split on semicolons.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_cell, columns))
        yield lambda row: writer.writerow(_as_cell(row.get(column)) for column in columns)


def _as_cell(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return round(value, 3) if isinstance(value, float) else value
