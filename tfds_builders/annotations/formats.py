"""Recognises an annotation file's format and reads it."""

import json

from tfds_builders.annotations import coco, cvat, label_studio, labelme, mat, nwpu, table, text
from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.errors import InputError
from tfds_builders.sources import SourceFile

LABEL_SUFFIXES = (".csv", ".tsv", ".txt", ".mat", ".xml", ".json")
_JSON_FORMATS = {"COCO": coco, "LabelMe": labelme, "Label Studio": label_studio, "NWPU": nwpu}


def read_annotations(file: SourceFile) -> tuple[str, list[Annotation]]:
    """Returns the format's name too."""
    match file.path.suffix.lower():
        case ".csv" | ".tsv":
            return "CSV", table.read(file)
        case ".txt":
            return "text", [text.read(file)]
        case ".mat":
            return "MATLAB", [mat.read(file)]
        case ".xml":
            return "CVAT", cvat.read(file)
        case _:
            return _read_json(file)


def _read_json(file: SourceFile) -> tuple[str, list[Annotation]]:
    data = file.read()
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON in UTF-8: {error}.") from error
    for name, reader in _JSON_FORMATS.items():
        if reader.recognises(content):
            try:
                return name, reader.read(file, content)
            except InputError:
                raise
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                cause = (
                    f"lacks the field {error}" if isinstance(error, KeyError) else f"has a malformed entry ({error})"
                )
                raise InputError(f"{file} looks like {name} JSON but {cause}. Export it again.") from error
    raise NotLabelsError(f"{file} is in none of the JSON formats {', '.join(_JSON_FORMATS)}.")
