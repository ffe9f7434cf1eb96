"""Pascal VOC, one XML file for each image."""

from xml.etree import ElementTree

from tfds_builders.annotations.base import Annotation
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile


def read(file: SourceFile, root: ElementTree.Element) -> Annotation:
    # The file's own name comes first, since <filename> goes stale when a pair is renamed.
    annotation = Annotation([file.path.stem, root.findtext("filename") or ""], str(file))
    annotation.set_size(root.findtext("size/width"), root.findtext("size/height"))
    for number, person in enumerate(root.findall(".//object"), start=1):
        origin = f"{file}, object {number}"
        if (box := person.find("bndbox")) is None:
            raise InputError(f"{origin} has no <bndbox>. Label people with upright boxes.")
        corners = [(box.findtext(f"x{end}"), box.findtext(f"y{end}")) for end in ("min", "max")]
        annotation.add_outline(person.findtext("name"), corners, origin)
    return annotation
