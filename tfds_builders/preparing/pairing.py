"""Samples from a benchmark that has one label file for each image."""

from collections.abc import Callable

from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile, matching
from tfds_builders.preparing.records import RawImage


def paired_samples(
    files: list[SourceFile], image_pattern: str, label_pattern: str, read_points: Callable[[SourceFile], Points]
) -> list[RawImage]:
    """Pairs files by each pattern's one group. An image or a label file without the other is an error."""
    images, labels = matching(files, image_pattern), matching(files, label_pattern)
    for name, file in labels.items():
        if name not in images:
            raise InputError(f"{file} has no image. The download may be incomplete.")
    for name, file in images.items():
        if name not in labels:
            raise InputError(f"{file} has no label file. The download may be incomplete.")
    return [RawImage(image.path.name, image, read_points(labels[name])) for name, image in images.items()]
