"""COCO JSON. One annotation is one person, however many joints it has."""

from typing import Any

from tfds_builders.annotations.base import Annotation
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and content.keys() >= {"images", "annotations"}


def read(file: SourceFile, content: Any) -> list[Annotation]:
    labels = {category["id"]: category["name"] for category in content.get("categories", [])}
    images = {}
    for image in content["images"]:
        if image["id"] in images:
            raise InputError(f"{file}: two images have the id {image['id']!r}. Export the labels again.")
        images[image["id"]] = Annotation([image["file_name"]], f"{file}, image {image['file_name']!r}")
        images[image["id"]].set_size(image.get("width"), image.get("height"))
    for person in content["annotations"]:
        origin = f"{file}, annotation {person.get('id')}"
        if person["image_id"] not in images:
            raise InputError(f"{origin} belongs to image {person['image_id']!r}, which is not listed.")
        label = labels.get(person.get("category_id"), str(person.get("category_id", "")))
        # Such a region holds many people, so it gets a label of its own that the user must decide about.
        _add(images[person["image_id"]], f"{label} (crowd)" if person.get("iscrowd") else label, person, origin)
    return list(images.values())


def _add(annotation: Annotation, label: str, person: dict[str, Any], origin: str) -> None:
    values = person.get("keypoints") or []
    joints = [(x, y) for x, y, visibility in zip(values[::3], values[1::3], values[2::3], strict=True) if visibility]
    has_box = any(person.get("bbox") or [])
    if joints and (len(values) == 3 or not has_box):  # A skeleton of one joint is a head point.
        annotation.add_outline(label, joints)
    elif has_box:
        left, top, width, height = (annotation.number(value, origin) for value in person["bbox"])
        annotation.add(label, left + width / 2, top + height / 2, size_wh=(width, height))
    else:
        raise InputError(f"{origin} has neither a box nor a labelled keypoint. Mend or delete it.")
