"""LabelMe JSON, one file for each image."""

from typing import Any

from tfds_builders.annotations.base import Annotation
from tfds_builders.common.sources import SourceFile


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def read(file: SourceFile, content: Any) -> list[Annotation]:
    # The file's own name comes first, since imagePath goes stale when a pair is renamed.
    annotation = Annotation([file.path.stem, content.get("imagePath") or ""], str(file))
    annotation.set_size(content.get("imageWidth"), content.get("imageHeight"))
    for shape in content["shapes"]:
        label, points, group = shape["label"], shape["points"], shape.get("group_id")
        if shape.get("shape_type") == "points":
            for x, y in points:
                annotation.add(label, x, y, group=group)
        else:  # A circle is stored as its centre and a point on its rim.
            annotation.add_outline(label, points[:1] if shape.get("shape_type") == "circle" else points, group=group)
    return [annotation]
