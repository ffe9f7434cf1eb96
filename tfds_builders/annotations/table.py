"""CSV with a row for each point or box: under a header, or in makesense.ai's layout."""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.annotations.columns import find_columns, plain, relative_size
from tfds_builders.annotations.typed import check_decimal_mark, is_number
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile
from tfds_builders.images import IMAGE_SUFFIXES

# The columns that can say where a person is, best first.
_POINT, _CENTRE = ("x", "y"), ("centre x", "centre y")
_CORNERS, _CORNER_BOX = ("left", "top", "right", "bottom"), ("left", "top", "width", "height")
_CENTRE_BOX = (*_CENTRE, "width", "height")
_PLACES = (_POINT, _CENTRE_BOX, _CENTRE, _CORNERS, _CORNER_BOX)
_MAKESENSE = {"label": 0, "x": 1, "y": 2, "image": 3, "image width": 4, "image height": 5}
_MAKESENSE_BOXES = dict(zip(("label", *_CORNER_BOX, "image", "image width", "image height"), range(8), strict=True))
_TITLE_ROWS = 20

Row = tuple[str, dict[str, str]]


class Layout(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    # Empty where there is none.
    header: list[str]
    first_line: int

    @property
    def place(self) -> tuple[str, ...]:
        return next((names for names in _PLACES if self.columns.keys() >= set(names)), ())


def csv_cells(line: str, delimiter: str) -> list[str]:
    """Only the start of a very long line is read, since it may be no CSV at all."""
    return [cell.strip() for cell in next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True))]


def find_layout(file: SourceFile, content: str, *, is_for_one_image: bool = False) -> Layout:
    for line, text in enumerate(itertools.islice(io.StringIO(content, newline=None), _TITLE_ROWS), start=1):
        for delimiter in ",;\t" + " " * (file.path.suffix.lower() == ".txt"):
            cells = csv_cells(text, delimiter)
            layout = Layout(delimiter, find_columns(cells, is_for_one_image=is_for_one_image), cells, line + 1)
            if layout.place and not (delimiter == " " and cells[0].startswith("#")):
                if any(list(map(plain, cells)).count(plain(cells[layout.columns[name]])) > 1 for name in layout.place):
                    raise InputError(f"{file}, line {line}: there are several x or y columns. Keep one of each.")
                return layout
            are_images = [cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells]
            for columns in (_MAKESENSE, _MAKESENSE_BOXES):
                if len(cells) >= len(columns) and are_images[columns["image"]] and is_number(cells[len(columns) - 2]):
                    return Layout(delimiter, columns, [], line)
            if any(are_images) and sum(map(is_number, cells)) > 1:
                raise NotLabelsError(f"{file}, line {line} looks like data. Put a header above it: image,x,y.")
    raise NotLabelsError(f"{file} has no header with the columns image, x and y.")


def read(file: SourceFile, content: str, layout: Layout) -> list[Annotation]:
    rows = list(_rows(file, content, layout))
    values = ((origin, row[name]) for origin, row in rows for name in layout.place)
    check_decimal_mark(values, dot_is_usual=layout.delimiter != ";")
    by_image: dict[str, list[Row]] = {} if "image" in layout.columns else {file.path.stem: []}
    for origin, row in rows:
        if not (image := row.get("image", file.path.stem)):
            raise InputError(f"{origin} names no image. Fill in the image's file name on every row.")
        by_image.setdefault(image.replace("\\", "/"), []).append((origin, row))
    annotations = [_annotation(image, own[0][0] if own else str(file), own, layout) for image, own in by_image.items()]
    if _sizes_are_unclear(layout):
        _check_sizes_are_the_images(file, annotations)
    unused = [name for index, name in enumerate(layout.header) if name and index not in layout.columns.values()]
    if unused and annotations:
        annotations[0].notes = [f"Passed over the columns {', '.join(map(repr, unused))}."]
    return annotations


def _sizes_are_unclear(layout: Layout) -> bool:
    """Beside x and y, a bare width and height may be the image's or a box's."""
    return layout.place == _POINT and layout.columns.keys() >= {"width", "height"}


def _not_the_image_s(origin: object) -> InputError:
    return InputError(
        f"{origin}: width and height must be the image's, the same on each of its rows. If they are a box's, rename x "
        "and y to left and top, or to cx and cy, whichever they are."
    )


def _check_sizes_are_the_images(file: SourceFile, annotations: list[Annotation]) -> None:
    sized = [(own.points(), own.size_wh) for own in annotations if own.size_wh]
    outside = sum((points_xy > size_wh).any(axis=1).sum() for points_xy, size_wh in sized)
    if 2 * outside > sum(len(points_xy) for points_xy, _ in sized):
        raise _not_the_image_s(file)


def _annotation(image: str, first_origin: str, rows: list[Row], layout: Layout) -> Annotation:
    annotation = Annotation([image], first_origin)
    has_image_size = "image width" in layout.columns or "width" in layout.place
    if has_image_size and _sizes_are_unclear(layout):
        raise _not_the_image_s(first_origin)
    sides = ("image width", "image height") if has_image_size else ("width", "height")
    for origin, row in rows:
        if any(values := [row[name].replace(",", ".") for name in layout.place]):  # None says that nobody is there.
            _add(annotation, row.get("label", ""), layout.place, values, origin)
        earlier = annotation.size_wh
        annotation.set_size(*(row.get(side, "").replace(",", ".") for side in sides))
        if earlier and annotation.size_wh not in (earlier, None):
            raise _not_the_image_s(origin)
        annotation.size_wh = annotation.size_wh or earlier
        if annotation.split and row.get("split") not in (annotation.split, ""):
            raise InputError(f"{origin}: {image} is in two splits. Give each image one.")
        annotation.split = annotation.split or row.get("split", "")
    if layout.header:
        annotation.size_wh = relative_size(layout.header[layout.columns[layout.place[0]]]) or annotation.size_wh
    return annotation


def _add(annotation: Annotation, label: str, place: tuple[str, ...], values: list[str], origin: str) -> None:
    x, y, *rest = (annotation.number(value, origin) for value in values)
    if place == _CENTRE_BOX:
        annotation.add(label, x, y, size_wh=rest)
    elif rest:
        annotation.add_outline(label, [(x, y), rest if place == _CORNERS else (x + rest[0], y + rest[1])])
    else:
        annotation.add(label, x, y)


def _rows(file: SourceFile, content: str, layout: Layout) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(content, newline=None), delimiter=layout.delimiter, skipinitialspace=True)
    try:
        for row in reader:
            origin, cells = f"{file}, line {reader.line_num}", [cell.strip() for cell in row]
            if reader.line_num < layout.first_line or cells == layout.header or not any(cells):
                continue
            if any(cells[len(layout.header or layout.columns) :]):
                raise InputError(
                    f"{origin} has more values than there are columns. Quote any that holds {layout.delimiter!r}."
                )
            yield origin, {name: cells[index] if index < len(cells) else "" for name, index in layout.columns.items()}
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from error
