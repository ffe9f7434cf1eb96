"""CSV that is safe to open in a spreadsheet."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from chs_jax.replacing import replacing


@contextlib.contextmanager
def csv_rows(path: Path) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that writes a row. The first gives the columns. An earlier table stays until this is whole."""
    with replacing(path, keep_unfinished=True) as draft, contextlib.ExitStack() as files:
        table: Any = None

        def write_row(row: Mapping[str, Any]) -> None:
            nonlocal table
            if table is None:
                file = draft.open("w", encoding="utf-8", errors="backslashreplace", newline="", buffering=1)
                # Text is always quoted, since some spreadsheets split on semicolons.
                table = csv.DictWriter(files.enter_context(file), list(row), quoting=csv.QUOTE_NONNUMERIC)
                table.writerow({column: _as_cell(column) for column in row})
            table.writerow({column: _as_cell(value) for column, value in row.items()})

        yield write_row


def _as_cell(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return round(value, 3) if isinstance(value, float) else value
