"""Text and numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable

from tfds_builders.common.decoding import decode_text
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile

# Three decimals, or a thousands separator?
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def read_text(file: SourceFile) -> str:
    if (content := decode_text(file.read())) is None:
        raise InputError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return content


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", text, re.IGNORECASE) is not None


def check_decimal_mark(values: Iterable[tuple[str, str]], *, dot_is_usual: bool) -> None:
    """Makes sure that a file's values, each given with its origin, may be read with commas as decimal points."""
    marked: dict[str, list[tuple[str, str]]] = {".": [], ",": []}
    for origin, text in values:
        for mark in (mark for mark in marked if mark in text and is_number(text)):
            marked[mark].append((origin, text))
    for mark, found in marked.items():
        mixed = mark == "," and marked["."]
        doubtful = not (mark == "." and dot_is_usual) and all(_AMBIGUOUS.fullmatch(text) for _, text in found)
        if found and (mixed or doubtful):
            origin, text = found[0]
            raise InputError(
                f"{origin}: {text!r} may hold a decimal mark or a thousands separator. "
                "Save the file with decimal points, no thousands separators, and commas between the values."
            )
