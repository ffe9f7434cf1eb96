"""CSV that is safe to open in a spreadsheet."""

import contextlib
import csv
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from chs_jax.replacing import replacing


@contextlib.contextmanager
def csv_rows(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that writes the `columns` of one row. An earlier table stays until this one is finished."""
    with replacing(path, keep_unfinished=True) as draft, contextlib.ExitStack() as files:

        @functools.cache
        def writer() -> Any:
            file = draft.open("w", encoding="utf-8", errors="backslashreplace", newline="", buffering=1)
            # Text is always quoted, since some spreadsheets split on semicolons.
            table = csv.writer(files.enter_context(file), quoting=csv.QUOTE_NONNUMERIC)
            table.writerow(map(_as_cell, columns))
            return table

        yield lambda row: writer().writerow(_as_cell(row.get(column)) for column in columns)


def _as_cell(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return round(value, 3) if isinstance(value, float) else value
