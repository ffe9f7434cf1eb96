"""One text file for each image, with `x y` on each line. JHU-Crowd++ adds `w h occlusion blur`."""

import re

from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.annotations.typed import check_decimal_mark, is_number, read_text
from tfds_builders.errors import InputError
from tfds_builders.sources import SourceFile


def read(file: SourceFile) -> Annotation:
    content = read_text(file)
    lines = enumerate(content.splitlines(), start=1)
    rows = [(f"{file}, line {number}", fields) for number, line in lines if (fields := _fields(line))]
    first = next((index for index, (_, fields) in enumerate(rows) if not _is_heading(fields)), len(rows))
    heading, rows = [field.lower() for field in rows[first - 1][1]] if first else [], rows[first:]
    if heading and not rows and sorted(heading) != ["x", "y"]:
        raise NotLabelsError(f"{file} holds no lines of `x y`.")
    annotation = Annotation([file.path.stem], str(file))
    check_decimal_mark(((origin, text) for origin, row in rows for text in row), dot_is_usual=";" not in content)
    for origin, fields in rows:
        is_jhu = len(fields) == 6 and fields[4] in ("1", "2", "3") and fields[5] in ("0", "1") and not heading
        if len(fields) != 2 and not is_jhu:
            raise InputError(f"{origin}: expected two values, `x y` in pixels, and found {len(fields)}.")
        x, y = fields[::-1] if heading == ["y", "x"] else fields[:2]
        annotation.add("", x.replace(",", "."), y.replace(",", "."), origin)
    return annotation


def _fields(line: str) -> list[str]:
    fields = re.split(r"\s*,\s+|[\s;]+", line.partition("#")[0].strip().strip(",;"))
    return [field.strip('"') for field in (fields[0].split(",") if len(fields) == 1 else fields) if field]


def _is_heading(fields: list[str]) -> bool:
    """A mistyped first point, such as `l2 34`, is not passed over as a title."""
    return not is_number(fields[0]) and not (len(fields) == 2 and is_number(fields[1]))
