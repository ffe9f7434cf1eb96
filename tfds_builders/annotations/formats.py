"""Recognises an annotation file's format and reads it."""

import json
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from tfds_builders.annotations import arrays, coco, cvat, label_studio, labelme, nwpu, table, text, voc
from tfds_builders.annotations.base import Annotation, Context, NotLabelsError
from tfds_builders.annotations.typed import read_text
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile

_JSON_FORMATS = {"COCO": coco, "LabelMe": labelme, "Label Studio": label_studio, "NWPU": nwpu}
# The formats that are not read: their endings, and how to get one that is.
_OTHER_ENDINGS = {
    "a spreadsheet. Save it as CSV": (".xlsx", ".xls", ".xlsm", ".ods", ".numbers"),
    "an archive that is not a zip. Unpack it": (".rar", ".7z", ".tar", ".gz", ".tgz", ".xz", ".bz2"),
    "HDF5, which usually holds density maps. Give the points that they were made from": (".h5", ".hdf5"),
    "a NumPy archive. Save each image's points as NAME.npy": (".npz",),
    "a pickle, which could run code. Save the points as CSV": (".pkl", ".pickle", ".pt", ".pth"),
    "JSON lines, as from Labelbox or CrowdHuman. Convert it to COCO": (".jsonl", ".ndjson", ".odgt"),
    "a packed data set. Export images with COCO labels": (".tfrecord", ".record", ".parquet"),
}
# The same for JSON and CSV, by words that the start of the file holds.
_OTHER_CONTENTS = {
    "from the VGG Image Annotator (VIA). Export it as COCO": ["shape_attributes"],
    "a VIA project. Export it as COCO": ["_via_"],
    "Label Studio's CSV or JSON-MIN. Export it as JSON": ["annotation_id"],
    "from Supervisely. Export it as COCO": ['"objects"', '"size"'],
    "in the CreateML format. Export it as COCO": ['"coordinates"', '"annotations"'],
    "in the Datumaro format. Export it as CVAT for images": ['"items"', '"categories"'],
    "from VoTT. Export it as Pascal VOC": ['"asset"', '"regions"'],
}
LABEL_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".mat", ".npy", ".xml", ".json"),
    *(suffix for suffixes in _OTHER_ENDINGS.values() for suffix in suffixes),
)
_NO_IMAGES = Context()


def read_annotations(file: SourceFile, context: Context = _NO_IMAGES) -> tuple[str, list[Annotation]]:
    """Returns the format's name too."""
    suffix = file.path.suffix.lower()
    for advice, suffixes in _OTHER_ENDINGS.items():
        if suffix in suffixes:
            raise NotLabelsError(f"{file} is {advice}.")
    if suffix in (".mat", ".npy"):
        return "MATLAB" if suffix == ".mat" else "NumPy", [arrays.read(file)]
    try:
        if suffix == ".xml":
            return _read_xml(file, context)
        return _read_json(file) if suffix == ".json" else _read_typed(file, context)
    except NotLabelsError as error:
        beginning = file.read()[: 2**16]
        for advice, words in _OTHER_CONTENTS.items():
            if all(word.encode() in beginning for word in words):
                raise NotLabelsError(f"{file} is {advice}.") from error
        raise


def _read_typed(file: SourceFile, context: Context) -> tuple[str, list[Annotation]]:
    """A table with a header may end in .txt, and one image's bare pairs in .csv."""
    content, is_text = read_text(file), file.path.suffix.lower() == ".txt"
    is_for_one_image = file.path.stem.lower() in context.image_stems
    try:
        layout = table.find_layout(file, content, is_for_one_image=is_for_one_image)
    except NotLabelsError:
        if not (is_text or is_for_one_image):
            raise
        layout = None
    if layout and (not is_text or layout.columns.keys() > {"x", "y"}):
        return "CSV", table.read(file, content, layout)
    name, annotation = text.read(file, content, context)
    return "CSV" if name == "text" and not is_text else name, [annotation]


def _read_xml(file: SourceFile, context: Context) -> tuple[str, list[Annotation]]:
    try:
        root = ElementTree.fromstring(file.read().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not valid XML: {error}.") from error
    if root.tag == "annotation":
        return "Pascal VOC", [voc.read(file, root)]
    if root.tag == "annotations":
        return _read_as("CVAT", file, lambda: cvat.read(file, root, context))
    raise NotLabelsError(f"{file} is in neither of the XML formats CVAT and Pascal VOC.")


def _read_json(file: SourceFile) -> tuple[str, list[Annotation]]:
    data = file.read()
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON in UTF-8: {error}.") from error
    name = next((name for name, reader in _JSON_FORMATS.items() if reader.recognises(content)), None)
    if name is None:
        raise NotLabelsError(f"{file} is in none of the JSON formats {', '.join(_JSON_FORMATS)}.")
    return _read_as(name, file, lambda: _JSON_FORMATS[name].read(file, content))


def _read_as(name: str, file: SourceFile, read: Callable[[], Any]) -> tuple[str, list[Annotation]]:
    try:
        return name, read()
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"lacks the field {error}" if isinstance(error, KeyError) else f"has a malformed entry ({error})"
        raise InputError(f"{file} looks like {name} but {cause}. Export it again.") from error
