"""Finds the labelled images of a public data set, and splits them."""

from collections.abc import Callable

import numpy as np

from tfds_builders.common.density import Points
from tfds_builders.common.errors import InputError
from tfds_builders.common.hold_out import first_by_hash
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


def pictures_of_nobody(files: list[SourceFile], pattern: str) -> list[RawImage]:
    """Each is named by the pattern's one group."""
    return [RawImage(name, image, np.zeros((0, 2))) for name, image in matching(files, pattern).items()]


def set_aside(images: list[RawImage], count: int) -> tuple[list[RawImage], list[RawImage]]:
    """So many of the images, chosen by their names alone, and the rest."""
    chosen = set(first_by_hash([image.name for image in images], count))
    return [image for image in images if image.name in chosen], [image for image in images if image.name not in chosen]
