"""Reads a folder of the user's own images and labels."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from tfds_builders.annotations.base import Annotation, NotLabelsError
from tfds_builders.annotations.formats import LABEL_SUFFIXES, read_annotations
from tfds_builders.custom_crowd.matching import ImageFinder
from tfds_builders.errors import InputError
from tfds_builders.images import IMAGE_SUFFIXES, Drawing
from tfds_builders.records import Sample
from tfds_builders.sources import SourceFile

_SPLIT_FOLDERS = {"train": "train(ing)?", "validation": "val(id(ation)?)?", "test": "test(ing)?"}
# Notes and lists that come with data sets.
_NOT_LABELS = r"(readme|licen[cs]e|notes?|classes|image_labels|train|val|test)(\..*)?\.txt"


def read_folder(
    files: Sequence[SourceFile], root: PurePosixPath, labels: Sequence[str], *, ignore_exif: bool
) -> dict[str, list[Sample]]:
    images = [file for file in files if file.path.suffix.lower() in IMAGE_SUFFIXES and not Drawing.is_one(file.path)]
    if not images:
        return {}
    annotations = _annotations_by_image(files, images)
    counted = _counted_labels(list(annotations.values()), labels)
    samples = [
        Sample(
            _name(image, root),
            image,
            annotations[image].points(counted),
            annotations[image].size_wh,
            ignore_exif or annotations[image].ignores_exif,
        )
        for image in images
    ]
    everyone = np.concatenate([annotations[image].points(counted) for image in images])
    if everyone.any() and np.abs(everyone).max() <= 1:
        raise InputError(f"Every point in {root} lies within one pixel. Give pixels, not fractions of the image.")
    return _split(samples)


def _annotations_by_image(files: Sequence[SourceFile], images: list[SourceFile]) -> dict[SourceFile, Annotation]:
    finder = ImageFinder(images)
    found: dict[SourceFile, Annotation] = {}
    formats: dict[str, SourceFile] = {}
    passed_over = []
    for file in files:
        if file.path.suffix.lower() not in LABEL_SUFFIXES or re.fullmatch(_NOT_LABELS, file.path.name.lower()):
            continue
        try:
            name, annotations = read_annotations(file)
        except NotLabelsError as error:  # Harmless, unless it leaves an image without labels.
            passed_over.append(str(error))
            continue
        formats.setdefault(name, file)
        if len(formats) > 1:
            mix = " and ".join(f"{name} ({example})" for name, example in formats.items())
            raise InputError(f"The labels are a mix of formats: {mix}. Keep one, and move the other out of the folder.")
        for annotation in annotations:
            image = finder.find(annotation, file)
            if found.setdefault(image, annotation) is not annotation:
                raise InputError(f"{image} is labelled twice: {found[image].origin} and {annotation.origin}. Keep one.")
    if unlabelled := [image for image in images if image not in found]:
        others = f", nor have {len(unlabelled) - 1} more images" if len(unlabelled) > 1 else ""
        raise InputError(
            f"{unlabelled[0]} has no labels{others}. Label it or move it out of the folder. If nobody is in it, say so "
            f"with an empty label file, or in a CSV with a row that leaves x and y blank. {' '.join(passed_over[:3])}"
        )
    return found


def _counted_labels(annotations: list[Annotation], chosen: Sequence[str]) -> set[str]:
    examples = {label: annotation.origin for annotation in annotations for label in annotation.coordinates}
    plain = {label: label.casefold() for label in examples}
    listing = ", ".join(map(repr, sorted(examples)))
    if "*" in chosen or (not chosen and len(set(plain.values())) <= 1):
        return set(examples)
    if not chosen:
        raise InputError(
            f"There are several labels: {listing}. Say which of them are people, as in "
            f"--config.data.labels={max(examples)}, or count all with --config.data.labels='*' (in Python: labels=)."
        )
    for name in chosen:
        if name.casefold() not in plain.values():
            raise InputError(f"data.labels: nothing is labelled {name!r}. The labels in use are {listing}.")
    return {label for label in examples if plain[label] in map(str.casefold, chosen)}


def _name(image: SourceFile, root: PurePosixPath) -> str:
    """The path within the folder, as valid text."""
    relative = str(image.path.relative_to(root)).encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", relative)


def _split(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Honours split folders. Where there are none, each file name decides for itself, so adding images moves none."""
    given = [split_folder(sample.name) for sample in samples]
    if any(given) and not all(given):
        stray = samples[given.index(None)].image
        raise InputError(f"{stray} is in no train, val or test folder, though other images are. Move it into one.")
    splits: dict[str, list[Sample]] = {split: [] for split in _SPLIT_FOLDERS}
    has_validation = "validation" in given
    for sample, split in zip(samples, given, strict=True):
        tenth = int.from_bytes(hashlib.sha256(PurePosixPath(sample.name).name.encode()).digest()) % 10
        if split is None:
            split = {0: "validation", 1: "test"}.get(tenth, "train")
        elif split == "train" and tenth == 0 and not has_validation:
            split = "validation"
        splits[split].append(sample)
    return splits


def split_folder(name: str) -> str | None:
    for folder in PurePosixPath(name.lower()).parent.parts:
        for split, pattern in _SPLIT_FOLDERS.items():
            if re.fullmatch(rf"{pattern}([-_ ]?(data|set|images|\d{{4}}))?(\.zip)?", folder):
                return split
    return None
