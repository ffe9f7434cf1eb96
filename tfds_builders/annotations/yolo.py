"""YOLO: a text file for each image, with `class x y width height` in fractions, and a file of the classes' names."""

import re
from collections.abc import Iterable, Mapping, Sequence

from tfds_builders.annotations.base import FRACTIONS, Annotation
from tfds_builders.annotations.typed import is_number, read_text
from tfds_builders.common.density import LARGEST_FRACTION
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile

_NAMES_FILES = r"classes\.txt|.*\.names|.*darknet\.labels|.*\.ya?ml"


def recognises(fields: Sequence[str]) -> bool:
    return (
        len(fields) >= 5
        and all(map(is_number, fields))
        and all(re.match(r"-?[01]?[.,]|[01]$|.*e-", field) for field in fields[1:5])
    )


def read(file: SourceFile, rows: Iterable[tuple[str, list[str]]], names: Mapping[str, str]) -> Annotation:
    annotation = Annotation([file.path.stem], str(file), FRACTIONS)
    for origin, fields in rows:
        if len(fields) not in (5, 6):  # A detector adds its confidence.
            raise InputError(f"{origin} is not a YOLO box. Export for detection, not for segmentation or pose.")
        number, *box = (annotation.number(field.replace(",", "."), origin) for field in fields[:5])
        if not number.is_integer() or max(map(abs, box)) > LARGEST_FRACTION:
            raise InputError(f"{origin}: a YOLO box is a class's number, then x, y, width and height from 0 to 1.")
        annotation.add(names.get(f"{number:.0f}", f"{number:.0f}"), box[0], box[1], size_wh=box[2:])
    return annotation


def class_names(files: Iterable[SourceFile]) -> dict[str, str]:
    """By each class's number, as text. Empty if no file names them."""
    found = {
        file: names
        for file in files
        if re.fullmatch(_NAMES_FILES, file.path.name.lower()) and (names := _names_in(file))
    }
    first = next(iter(found), None)
    for file, names in found.items():
        if first and names != found[first]:
            raise InputError(f"{first} and {file} name the classes differently. Prepare data with one set of names.")
    return found[first] if first else {}


def _names_in(file: SourceFile) -> dict[str, str]:
    if file.path.suffix.lower() in (".yaml", ".yml"):
        import yaml

        try:
            content = yaml.safe_load(read_text(file))
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not valid YAML: {error}") from error
        names = content.get("names") if isinstance(content, dict) else None
    else:
        names = [line for line in read_text(file).splitlines() if line.strip()]
    numbered = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [])
    return {str(number): str(name).strip() for number, name in numbered}
