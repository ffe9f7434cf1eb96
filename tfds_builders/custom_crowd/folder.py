"""Reads a folder of the user's own images and labels, and says what it has decided."""

import collections
import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Annotated

import numpy as np

from tfds_builders.annotations.base import FRACTIONS, Annotation, Relative
from tfds_builders.common.density import look_like_fractions
from tfds_builders.common.errors import InputError
from tfds_builders.common.settings import Settings, one_of
from tfds_builders.common.sources import SourceFile, without_unpacked_archives
from tfds_builders.custom_crowd.label_files import read_labels
from tfds_builders.custom_crowd.matching import ImageFinder
from tfds_builders.custom_crowd.splitting import assign_splits, listed_splits
from tfds_builders.images import IMAGE_SUFFIXES
from tfds_builders.preparing.placement import read_header
from tfds_builders.preparing.records import RawImage

# Height over width. The median is 1.1 to 1.3 for heads, and from 1.6 for the people in everyday photos.
_BODY_SHAPE = 1.45
_MEASURED_IMAGES = 100
_NAMED_FILES = 3


@dataclasses.dataclass(frozen=True)
class LabelChoices(Settings):
    """What the user may say about the labels. `CustomCrowd` describes each."""

    labels: tuple[str, ...] = ()
    ignore_exif: bool = False
    boxes: Annotated[str, one_of(("auto", "heads", "bodies"))] = "auto"


def read_folder(
    files: Sequence[SourceFile], root: PurePosixPath, choices: LabelChoices
) -> tuple[dict[str, list[RawImage]], list[str]]:
    """The samples by split, and notes for the user to check."""
    files, archives = without_unpacked_archives(files)
    if not (images := find_images(files)):
        return {}, []
    finder = ImageFinder(images, root)
    reading = read_labels(files, images, finder)
    annotations = {image: reading.labels[image].annotation for image in images}
    counted = _counted_labels(list(annotations.values()), choices.labels)
    bodies, box_notes = _whole_bodies(annotations, counted, choices.boxes)
    samples = [
        RawImage(
            name_within(root, image),
            image,
            _checked_points(annotation, counted, bodies),
            annotation.size_wh,
            choices.ignore_exif or annotation.ignores_exif,
        )
        for image, annotation in annotations.items()
    ]
    label_files = {own.file for own in reading.labels.values()}
    lists = listed_splits([file for file in files if file not in label_files], finder)
    splits, split_note = assign_splits(samples, reading.labels, lists.values())

    notes = [f"The labels are in the format {reading.format}.", split_note, *box_notes]
    notes += dict.fromkeys(note for annotation in annotations.values() for note in annotation.notes)
    notes += [f"Passed over {archive}, which is also there unpacked." for archive in archives]
    if unread := [error for file, error in reading.passed_over.items() if file not in lists]:
        notes += [f"Passed over a file: {error}" for error in unread[:_NAMED_FILES]]
        notes += [f"Passed over {len(unread) - _NAMED_FILES} more."] * (len(unread) > _NAMED_FILES)
    if empty := sum(sample.points_xy is not None and not sample.points_xy.size for sample in samples):
        notes.append(f"{empty} of {len(samples)} images have nobody in them. Take out any that are not labelled yet.")
    return splits, notes


def find_images(files: Sequence[SourceFile]) -> list[SourceFile]:
    return [file for file in files if file.path.suffix.lower() in IMAGE_SUFFIXES]


def _counted_labels(annotations: list[Annotation], chosen: Sequence[str]) -> set[str]:
    plain = {label: label.casefold() for annotation in annotations for label in annotation.labels}
    listing = ", ".join(map(repr, sorted(plain)))
    if "*" in chosen or (not chosen and len(set(plain.values())) <= 1):
        return set(plain)
    if not chosen:
        likeliest = min(plain, key=lambda label: (plain[label] not in ("head", "person", "people"), label))
        raise InputError(
            f"There are several labels: {listing}. Say which of them are people, as in "
            f"`labels={likeliest!r}`, or count all with `labels='*'`."
        )
    for name in chosen:
        if name.casefold() not in plain.values():
            raise InputError(f"Nothing is labelled {name!r}. For `labels=NAME`, choose among {listing}.")
    return {label for label in plain if plain[label] in map(str.casefold, chosen)}


def _whole_bodies(
    annotations: Mapping[SourceFile, Annotation], counted: set[str], boxes: str
) -> tuple[set[str], list[str]]:
    """The labels whose outlines are of whole bodies, judged by their median shape, and a note for each label."""
    outlined = collections.defaultdict(list)
    for image, annotation in annotations.items():
        for label in annotation.labels & counted:
            if annotation.outline_sizes(label).size:
                outlined[label].append(image)
    bodies, notes = set(), []
    for label, images in sorted(outlined.items()):
        some = images[:: len(images) // _MEASURED_IMAGES + 1]
        shape = np.median([ratio for image in some for ratio in _shapes(image, annotations[image], label)])
        is_body = boxes == "bodies" or (boxes == "auto" and shape >= _BODY_SHAPE)
        bodies |= {label} if is_body else set()
        kind, place, other = (
            ("whole bodies", "near the top", "heads") if is_body else ("heads", "at the centre", "bodies")
        )
        notes.append(
            f"The outlines{f' labelled {label!r}' * bool(label)} are {shape:.1f} times as tall as wide. They are taken "
            f"for {kind}, with the point {place}. If that is wrong, set `boxes={other!r}`."
        )
    return bodies, notes


def _shapes(image: SourceFile, annotation: Annotation, label: str) -> list[float]:
    """Height over width, in pixels."""
    unit_wh = read_header(image).upright_wh if isinstance(annotation.size_wh, Relative) else (1, 1)
    widths, heights = (annotation.outline_sizes(label) * unit_wh).T
    return (heights / widths).tolist()


def _checked_points(annotation: Annotation, counted: set[str], bodies: set[str]) -> np.ndarray:
    points_xy = annotation.points(counted, bodies)
    if annotation.size_wh != FRACTIONS and look_like_fractions(points_xy):
        raise InputError(
            f"{annotation.origin}: the points lie within one pixel. Give pixels, not fractions of the image, or "
            "name the columns x_norm and y_norm."
        )
    return points_xy


def name_within(root: PurePosixPath, image: SourceFile) -> str:
    """The path within the folder, as valid text."""
    relative = str(image.path.relative_to(root)).encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", relative)
