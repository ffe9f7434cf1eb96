"""Label Studio's JSON export, whose coordinates are percentages."""

import cmath
import math
import re
import urllib.parse
from typing import Any

from tfds_builders.annotations.base import Annotation
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile
from tfds_builders.images import IMAGE_SUFFIXES


def recognises(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and first.keys() >= {"data", "annotations"}


def read(file: SourceFile, content: Any) -> list[Annotation]:
    annotations = []
    for task in content:
        # A task that was skipped or never done is unlabelled, not empty.
        if done := [attempt for attempt in task["annotations"] if not attempt.get("was_cancelled")]:
            final = max(done, key=lambda attempt: (bool(attempt.get("ground_truth")), attempt.get("updated_at", "")))
            annotations.append(Annotation(_image_names(task), f"{file}, task {task.get('id')}"))
            _add_regions(annotations[-1], final["result"])
    return annotations


def _image_names(task: dict[str, Any]) -> list[str]:
    """The server's paths, then the same without the prefix that it gives to uploads."""
    urls = [urllib.parse.urlsplit(value) for value in task["data"].values() if isinstance(value, str)]
    paths = [urllib.parse.parse_qs(url.query).get("d", [urllib.parse.unquote(url.path)])[0] for url in urls]
    paths = [path for path in paths if path.lower().endswith(IMAGE_SUFFIXES)] or paths
    return paths + [re.sub("^.*/[0-9a-f]{8}-|^[0-9a-f]{8}-", "", path) for path in paths]


def _add_regions(annotation: Annotation, results: list[dict[str, Any]]) -> None:
    # A shape and its label may be two results with one id.
    regions: dict[Any, dict[str, Any]] = {}
    for index, result in enumerate(results):
        if result["type"].startswith("brush"):
            raise InputError(f"{annotation.origin}: a brush mask cannot be counted. Label with keypoints or boxes.")
        if result.get("value", {}).keys() & {"x", "points", "vertices"}:
            annotation.set_size(result["original_width"], result["original_height"])
            regions.setdefault(result.get("id", index), {}).update(result["value"])
    for index, result in enumerate(results):
        # What is drawn records the image's size. A choice or a remark does not.
        if "original_width" in result and result.get("id", index) not in regions:
            raise InputError(
                f"{annotation.origin}: a {result['type']} result cannot be counted. Use keypoints or boxes."
            )
        if not regions and re.search("[1-9]", str([result.get("value", {}).get(key) for key in ("number", "text")])):
            raise InputError(f"{annotation.origin} has a number but no points. Mark each head, or leave the image out.")
    for region in regions.values():
        if "vertices" in region:
            region["points"] = [(vertex["x"], vertex["y"]) for vertex in region["vertices"]]
        label = next((names[0] for key, names in region.items() if key.endswith("labels") and names), "")
        corners = [_in_pixels(annotation, *corner) for corner in region.get("points") or [(region["x"], region["y"])]]
        if "height" in region:  # A rectangle, which turns about its top-left corner. A keypoint has a width only.
            turn = cmath.rect(1, math.radians(region.get("rotation", 0)))
            corners.append(corners[0] + turn * _in_pixels(annotation, region["width"], region["height"]))
        annotation.add_outline(label, [(corner.real, corner.imag) for corner in corners])


def _in_pixels(annotation: Annotation, x: Any, y: Any) -> complex:
    if annotation.size_wh is None:
        raise InputError(f"{annotation.origin} has no original_width and original_height. Export the labels again.")
    return complex(annotation.number(x) * annotation.size_wh[0], annotation.number(y) * annotation.size_wh[1]) / 100
