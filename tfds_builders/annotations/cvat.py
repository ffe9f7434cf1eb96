"""CVAT for images 1.1."""

from xml.etree import ElementTree

from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.errors import InputError
from tfds_builders.sources import SourceFile


def read(file: SourceFile) -> list[Annotation]:
    try:
        root = ElementTree.fromstring(file.read())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not valid XML: {error}.") from error
    if root.tag != "annotations" or root.find("track") is not None:
        raise NotLabelsError(f"{file} is not in the format 'CVAT for images 1.1'.")
    return [_annotation(image, f"{file}, image {image.get('name')!r}") for image in root.iter("image")]


def _annotation(image: ElementTree.Element, origin: str) -> Annotation:
    annotation = Annotation([image.get("name", "")], origin)
    annotation.set_size(image.get("width"), image.get("height"))
    for shape in image:
        label = shape.get("label", "")
        corners = [pair.partition(",")[::2] for pair in shape.get("points", "").split(";")]
        match shape.tag:
            case "points":
                for x, y in corners:
                    annotation.add(label, x, y)
            case "box":
                annotation.add_centre(label, [(shape.get(f"x{end}"), shape.get(f"y{end}")) for end in ("tl", "br")])
            case "ellipse":
                annotation.add(label, shape.get("cx"), shape.get("cy"))
            case "polygon" | "polyline":
                annotation.add_centre(label, corners)
            case "tag":
                pass
            case other:
                raise InputError(f"{origin}: a <{other}> cannot be counted. Label people with points or boxes.")
    return annotation
