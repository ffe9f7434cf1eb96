"""CVAT's XML 1.1, for images and for video."""

import re
from xml.etree import ElementTree

from tfds_builders.annotations.base import Annotation, Context
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile


def read(file: SourceFile, root: ElementTree.Element, context: Context) -> list[Annotation]:
    if root.find("track") is not None:
        return _frames(file, root, context)
    annotations = []
    for image in root.iter("image"):
        annotation = Annotation([image.get("name", "")], f"{file}, image {image.get('name')!r}")
        annotation.set_size(image.get("width"), image.get("height"))
        annotation.split = image.get("subset", "")
        for shape in image:
            _add(annotation, shape, shape)
        annotations.append(annotation)
    return annotations


def _frames(file: SourceFile, root: ElementTree.Element, context: Context) -> list[Annotation]:
    """The export holds a shape for every frame of a track, interpolated ones too. Frames without any are empty."""
    frames: dict[int, Annotation] = {}

    def frame(number: int) -> Annotation:
        if number not in frames:
            frames[number] = Annotation([f"frame_{number:06}"], f"{file}, frame {number}")
            frames[number].set_size(*size_wh)
        return frames[number]

    size_wh = [root.findtext(f"meta//original_size/{side}") for side in ("width", "height")]
    for track in root.iter("track"):
        for shape in track:
            if shape.get("outside") != "1":
                _add(frame(int(shape.attrib["frame"])), shape, track)
    first, last = (int(root.findtext(f"meta/*/{end}_frame") or -1) for end in ("start", "stop"))
    for stem in context.image_stems:
        if (named := re.fullmatch(r"frame_([0-9]{6})", stem)) and first <= int(named[1]) <= last:
            frame(int(named[1]))
    return list(frames.values())


def _add(annotation: Annotation, shape: ElementTree.Element, owner: ElementTree.Element) -> None:
    """`owner` is the shape itself, or its track."""
    label, group = owner.get("label", ""), None if owner.get("group_id", "0") == "0" else owner.get("group_id")
    corners = [pair.partition(",")[::2] for pair in shape.get("points", "").split(";")]
    match shape.tag:
        case "points":
            for x, y in corners:
                annotation.add(label, x, y, group=group)
        case "box":
            ends = [(shape.get(f"x{end}"), shape.get(f"y{end}")) for end in ("tl", "br")]
            annotation.add_outline(label, ends, group=group)
        case "ellipse":
            size_wh = [2 * annotation.number(shape.get(radius, 0)) for radius in ("rx", "ry")]
            annotation.add(label, shape.get("cx"), shape.get("cy"), size_wh=size_wh, group=group)
        case "polygon" | "polyline":
            annotation.add_outline(label, corners, group=group)
        case "tag":
            pass
        case other:
            raise InputError(f"{annotation.origin}: a <{other}> cannot be counted. Label people with points or boxes.")
