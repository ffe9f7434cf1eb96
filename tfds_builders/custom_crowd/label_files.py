"""Gives each image its one annotation, and tells label files from the notes that lie among them."""

import collections
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfds_builders.annotations import yolo
from tfds_builders.annotations.base import Annotation, Context, NotLabelsError
from tfds_builders.annotations.formats import LABEL_SUFFIXES, read_annotations
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile
from tfds_builders.custom_crowd.matching import ImageFinder, NoImageError

_NOTES = r"(readme|licen[cs]e|notes?|classes|image_labels)(\..*)?\.txt"
# Lists of images, whose numbers may read as points.
_LISTS = r"(\w+_)?(train|val|trainval|test)\.txt"


class Labelled(NamedTuple):
    file: SourceFile
    annotation: Annotation


class Reading(NamedTuple):
    format: str
    labels: dict[SourceFile, Labelled]
    # The files that gave no labels, and why.
    passed_over: dict[SourceFile, InputError]


def read_labels(files: Sequence[SourceFile], images: Sequence[SourceFile], finder: ImageFinder) -> Reading:
    """A file that cannot be read stops nothing as long as every image has its labels."""
    context = Context({image.path.stem.lower() for image in images}, functools.cache(lambda: yolo.class_names(files)))
    by_format: dict[str, list[tuple[SourceFile, Labelled]]] = collections.defaultdict(list)
    orphans: dict[str, InputError] = {}
    empty, passed_over = {}, {}
    for file in files:
        is_note = re.fullmatch(_NOTES, file.path.name.lower()) and file.path.stem.lower() not in context.image_stems
        if file.path.suffix.lower() not in LABEL_SUFFIXES or is_note:
            continue
        try:
            name, annotations = read_annotations(file, context)
        except InputError as error:
            passed_over[file] = error
            continue
        is_blank = name == "text" and not annotations[0].labels  # It goes with any format.
        for annotation in annotations:
            try:
                image = finder.find(annotation, file)
            except NoImageError as error:
                passed_over[file] = error
                if not (is_blank or re.fullmatch(_LISTS, file.path.name.lower())):
                    orphans.setdefault(name, error)
                continue
            if is_blank:
                empty[image] = Labelled(file, annotation)
            else:
                by_format[name].append((image, Labelled(file, annotation)))
    if len(by_format) > 1:
        mix = " and ".join(f"{name} ({found[0][1].file})" for name, found in by_format.items())
        raise InputError(f"The labels are a mix of formats: {mix}. Keep one, and move the other out of the folder.")
    name = next(iter(by_format or orphans), "text")
    labels = empty | _once_each(by_format[name])
    if name == "YOLO" and 2 * len(labels) > len(images):
        labels |= _backgrounds([image for image in images if image not in labels], passed_over)
    elif name in orphans:
        raise orphans[name]
    _check_all_labelled([image for image in images if image not in labels], passed_over)
    return Reading(name, labels, passed_over)


def _once_each(found: list[tuple[SourceFile, Labelled]]) -> dict[SourceFile, Labelled]:
    labels: dict[SourceFile, Labelled] = {}
    for image, own in found:
        if (first := labels.setdefault(image, own)) is not own:
            raise InputError(
                f"{image} is labelled twice: {first.annotation.origin} and {own.annotation.origin}. Keep one."
            )
    return labels


def _check_all_labelled(unlabelled: list[SourceFile], passed_over: dict[SourceFile, InputError]) -> None:
    if not unlabelled:
        return
    # The likeliest causes first: the image's own file, then a faulty one, then one of another kind.
    files = sorted(
        passed_over,
        key=lambda file: (unlabelled[0].path.stem not in file.path.stem, isinstance(passed_over[file], NotLabelsError)),
    )
    if files and not isinstance(passed_over[files[0]], NotLabelsError | NoImageError):
        raise passed_over[files[0]]
    others = f", nor have {len(unlabelled) - 1} more images" if len(unlabelled) > 1 else ""
    causes = "".join(f"{passed_over[file]} " for file in files[:3])
    raise InputError(
        f"{causes}{unlabelled[0]} has no labels{others}. Label it or move it out of the folder. If nobody is in it, "
        "say so with an empty label file, or in a CSV with a row that leaves x and y blank."
    )


def _backgrounds(images: list[SourceFile], passed_over: dict[SourceFile, InputError]) -> dict[SourceFile, Labelled]:
    """By YOLO's convention an image without a file is empty. One whose file could not be read is not."""
    unread = {file.path.stem.lower() for file in passed_over}
    note = f"{len(images)} images have no label file, which in YOLO means that nobody is in them."
    return {
        image: Labelled(image, Annotation([image.path.name], str(image), notes=[note]))
        for image in images
        if image.path.stem.lower() not in unread
    }
