"""CSV with a row for each point: under a header that names `x` and `y`, or in makesense.ai's layout."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.annotations.typed import check_decimal_mark, is_number, read_text
from tfds_builders.errors import InputError
from tfds_builders.images import IMAGE_SUFFIXES
from tfds_builders.sources import SourceFile

# The headers that each column goes by, best first, without case, spaces or punctuation.
_HEADERS = {
    "image": "image imagename imagefile imagepath filename file filepath path img photo imageid name",
    "x": "x xpx xpixels",
    "y": "y ypx ypixels",
    "label": "label labelname class category",
    "width": "imagewidth width",
    "height": "imageheight height",
}
_MAKESENSE = {"label": 0, "x": 1, "y": 2, "image": 3, "width": 4, "height": 5}
_TITLE_ROWS = 20


def read(file: SourceFile) -> list[Annotation]:
    content = read_text(file)
    delimiter, columns, header, first_line = _layout(file, content)
    rows = []
    for line, cells in _rows(file, content, delimiter):
        origin = f"{file}, line {line}"
        if line < first_line or cells == header:
            continue
        if any(cells[len(header or _MAKESENSE) :]):
            raise InputError(f"{origin} has more values than there are columns. Quote any that holds {delimiter!r}.")
        rows.append((origin, {name: cells[index] if index < len(cells) else "" for name, index in columns.items()}))
    check_decimal_mark(((origin, row[axis]) for origin, row in rows for axis in "xy"), dot_is_usual=delimiter != ";")
    if "image" not in columns:  # A table for each image, named after it.
        return [_annotation(file.path.stem, str(file), rows)]
    by_image: dict[str, list[tuple[str, dict[str, str]]]] = {}
    for origin, row in rows:
        if not row["image"]:
            raise InputError(f"{origin} names no image. Fill in the image's file name on every row.")
        by_image.setdefault(row["image"].replace("\\", "/"), []).append((origin, row))
    return [_annotation(image, own[0][0], own) for image, own in by_image.items()]


def _annotation(image: str, first_origin: str, rows: list[tuple[str, dict[str, str]]]) -> Annotation:
    annotation = Annotation([image], first_origin)
    for origin, row in rows:
        if row["x"] or row["y"]:  # A row with neither says that the image is empty.
            annotation.add(row.get("label", ""), row["x"].replace(",", "."), row["y"].replace(",", "."), origin)
        earlier = annotation.size_wh
        annotation.set_size(*(row.get(side, "").replace(",", ".") for side in ("width", "height")))
        if earlier and annotation.size_wh not in (earlier, None):
            raise InputError(
                f"{origin}: width and height must be the image's, the same on each of its rows. "
                "If they are a box's, put its centre in x and y and delete those two columns."
            )
        annotation.size_wh = annotation.size_wh or earlier
    return annotation


def _layout(file: SourceFile, content: str) -> tuple[str, dict[str, int], list[str], int]:
    """The delimiter, each column's position, the header if there is one, and the line where the points start."""
    for line, text in enumerate(itertools.islice(io.StringIO(content, newline=None), _TITLE_ROWS), start=1):
        for delimiter in ",;\t":
            cells = [
                cell.strip() for cell in next(csv.reader([text[:4096]], delimiter=delimiter, skipinitialspace=True))
            ]
            plain = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in cells]
            if not (columns := _columns(plain)).keys() >= {"x", "y"}:
                if len(cells) >= 6 and cells[3].lower().endswith(IMAGE_SUFFIXES) and is_number(cells[4]):
                    return delimiter, _MAKESENSE, [], line
                if any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) and sum(map(is_number, cells)) > 1:
                    raise NotLabelsError(f"{file}, line {line} looks like data. Put a header above it: image,x,y.")
            elif plain.count("x") > 1 or plain.count("y") > 1:
                raise InputError(f"{file}, line {line}: there are several x or y columns. Keep one of each.")
            else:
                return delimiter, columns, cells, line + 1
    raise NotLabelsError(f"{file} has no header with the columns image, x and y.")


def _columns(header: list[str]) -> dict[str, int]:
    found = {column: [name for name in names.split() if name in header] for column, names in _HEADERS.items()}
    return {column: header.index(names[0]) for column, names in found.items() if names}


def _rows(file: SourceFile, content: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(content, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from error
