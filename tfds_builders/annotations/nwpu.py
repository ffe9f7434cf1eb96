"""NWPU-Crowd's JSON, and that of its labelling tool, CCLabeler."""

from typing import Any

from tfds_builders.annotations.base import Annotation
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and "points" in content


def read(file: SourceFile, content: Any) -> list[Annotation]:
    annotation = Annotation([file.path.stem, str(content.get("img_id", ""))], str(file))
    for number, point in enumerate(content["points"], start=1):
        x, y = (point["x"], point["y"]) if isinstance(point, dict) else point
        annotation.add("", x, y, f"{file}, point {number}")
    # CCLabeler's boxes, which are objects, are further people. NWPU's, which are lists, repeat its points.
    for box in content.get("boxes") or []:
        if isinstance(box, dict):
            annotation.add_outline("", [(box["sx"], box["sy"]), (box["ex"], box["ey"])])
        elif not content["points"]:
            annotation.add_outline("", [box[:2], box[2:]])
    if content.get("human_num") and not annotation.labels:
        raise InputError(f"{file} says that there are {content['human_num']} people, but marks none of them.")
    return [annotation]
