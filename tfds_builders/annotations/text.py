"""One text file for each image, with `x y` on each line. JHU-Crowd++ adds `w h occlusion blur`."""

import itertools
import re

from tfds_builders.annotations import yolo
from tfds_builders.annotations.base import Annotation, Context, NotLabelsError
from tfds_builders.annotations.columns import find_columns, relative_size
from tfds_builders.annotations.typed import check_decimal_mark, is_number, read_text
from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile


def read(file: SourceFile, content: str, context: Context) -> tuple[str, Annotation]:
    """Returns the format's name too, which is "YOLO" or "text"."""
    lines = content.splitlines()
    rows = [(number, fields) for number, line in enumerate(lines) if (fields := _fields(line.partition("#")[0]))]
    titles = list(itertools.takewhile(lambda row: _is_heading(row[1]), rows))
    rows = rows[len(titles) :]
    heading = _heading(lines[: rows[0][0]] if rows else lines)
    if titles and not rows and not heading:
        raise NotLabelsError(f"{file} holds no lines of `x y`.")
    located = [(f"{file}, line {number + 1}", fields) for number, fields in rows]
    if rows and yolo.recognises(rows[0][1]):
        return "YOLO", yolo.read(file, located, context.class_names())
    annotation = Annotation([file.path.stem], str(file), relative_size(heading[0]) if heading else None)
    check_decimal_mark(((origin, text) for origin, row in located for text in row), dot_is_usual=";" not in content)
    y_comes_first = bool(heading) and find_columns(heading)["y"] == 0
    for origin, fields in located:
        is_jhu = len(fields) == 6 and fields[4] in ("1", "2", "3") and fields[5] in ("0", "1") and not titles
        if len(fields) != 2 and not is_jhu:
            raise InputError(f"{origin}: expected two values, `x y` in pixels, and found {len(fields)}.")
        x, y = fields[::-1] if y_comes_first else fields[:2]
        annotation.add("", x.replace(",", "."), y.replace(",", "."), origin)
    return "text", annotation


def read_points(file: SourceFile) -> Points:
    return read(file, read_text(file), Context())[1].points()


def _heading(lines: list[str]) -> list[str]:
    """The last of the lines that names the two axes. NumPy writes it as a comment."""
    headings = (_fields(re.sub(r"\s+(?=[(\[%])|^.*:|^\W*#", "", line)) for line in reversed(lines))
    return next((fields for fields in headings if len(fields) == 2 and find_columns(fields).keys() == {"x", "y"}), [])


def _fields(line: str) -> list[str]:
    fields = re.split(r"\s*,\s+|[\s;]+", line.strip().strip(",;"))
    return [field.strip('"') for field in (fields[0].split(",") if len(fields) == 1 else fields) if field]


def _is_heading(fields: list[str]) -> bool:
    """A mistyped first point, such as `l2 34`, is not passed over as a title."""
    return not is_number(fields[0]) and not (len(fields) == 2 and is_number(fields[1]))
