"""Puts each image into the split that the user has given it, however that was said, or else draws one."""

import collections
import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from tfds_builders.annotations.base import Annotation
from tfds_builders.annotations.columns import find_columns
from tfds_builders.annotations.table import csv_cells
from tfds_builders.common.decoding import decode_text
from tfds_builders.common.errors import InputError
from tfds_builders.common.hold_out import tenth_of
from tfds_builders.common.sources import SourceFile
from tfds_builders.custom_crowd.label_files import Labelled
from tfds_builders.custom_crowd.matching import ImageFinder, NoImageError
from tfds_builders.images import IMAGE_SUFFIXES
from tfds_builders.preparing.records import ALL, SPLITS, RawImage

_SPLITS = dict(zip(SPLITS, ["train(ing|val)?", "val(id(ation)?)?", "test(ing)?"], strict=True))
_FILLERS = "data|set|list|images|imgs|photos|frames|pics|labels?|annotations?|instances|points|gt"
_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".lst", ".list")
# The rarest in a file's name comes first, and wins a tie.
_DELIMITERS = "\t;,"


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def named_split(name: str) -> str | None:
    """The split that one of the name's words is, as in `images_train`, `TestData` or `val2017`."""
    named = {
        split
        for split, pattern in _SPLITS.items()
        if any(re.fullmatch(f"{pattern}({_FILLERS})?", word) for word in _words(name))
    }
    return named.pop() if len(named) == 1 else None


def _plainly_named_split(name: str) -> str | None:
    """Unlike `train_station`, such a name can mean nothing else."""
    words = re.sub(r"\.zip$|\d{4}|[-_ ]", "", name.lower())
    found = (split for split, word in _SPLITS.items() if re.fullmatch(f"({_FILLERS})?{word}({_FILLERS})?", words))
    return next(found, None)


def _more_held_out(split: str, other: str | None) -> str:
    return max(split, other or split, key=SPLITS.index)


def listed_splits(files: Iterable[SourceFile], finder: ImageFinder) -> dict[SourceFile, dict[SourceFile, str]]:
    """The files that are lists of images, such as test.txt or a table with a split column, and what each says."""
    lists: dict[SourceFile, dict[SourceFile, str]] = {}
    missing: list[NoImageError] = []
    for file in files:
        listed: dict[SourceFile, str] = {}
        unknown = []
        for origin, names, split in _entries(file) if file.path.suffix.lower() in _LIST_SUFFIXES else ():
            try:
                image = finder.find(Annotation(names, origin), file)
                listed[image] = _more_held_out(split, listed.get(image))
            except NoImageError as error:
                unknown += [error] * names[-1].lower().endswith(IMAGE_SUFFIXES)
        # A note such as "test ideas.txt" may mention an image too.
        if _plainly_named_split(file.path.stem) or len(listed) > len(unknown):
            lists |= {file: listed} if listed else {}
            missing += unknown
    # Without a list for training, an image whose name is mistyped would be trained on.
    if missing and not any("train" in own.values() for own in lists.values()):
        raise missing[0]
    return lists


def _entries(file: SourceFile) -> Iterable[tuple[str, list[str], str]]:
    """Each entry's origin, the names that its image may have, and its split."""
    content, split = decode_text(file.read()) or "", named_split(file.path.stem)
    if file.path.suffix.lower() == ".json":  # An array of names, or an object with one for each split.
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(content)
            for key, names in parsed.items() if isinstance(parsed, dict) else [(file.path.stem, parsed)]:
                if isinstance(names, list) and (own := named_split(key)):
                    yield from ((str(file), [name], own) for name in names if isinstance(name, str))
        return
    columns: dict[str, int] = {}
    delimiters = _DELIMITERS
    for number, line in enumerate(content.splitlines(), start=1):
        candidates = [own for own in delimiters if own in line] or delimiters[:1]
        delimiter, cells = max(((own, csv_cells(line, own)) for own in candidates), key=lambda row: len(row[1]))
        if not columns and "image" in (header := find_columns(cells)):
            columns, delimiters = header, delimiter
        elif line.strip() and len(cells) > max(columns.values(), default=0):
            own = (
                named_split(cells[columns["split"]]) if "split" in columns else split or _plainly_named_split(cells[-1])
            )
            if own:
                # In a plain list, a comma may be part of the name.
                texts = [cells[columns["image"]]] if columns else [line.strip(' "'), cells[0]]
                yield f"{file}, line {number}", [name for text in texts for name in _image_names(text)], own


def _image_names(text: str) -> list[str]:
    """Without the label file or the numbers that some lists put after it. A number may also be part of the name."""
    with_ending = re.match(rf"(?i).*?({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", text)
    return [with_ending[0]] if with_ending else [text, re.split(r" +-?\d+(?= |$)", text)[0]]


def assign_splits(
    samples: Sequence[RawImage], labels: Mapping[SourceFile, Labelled], lists: Iterable[Mapping[SourceFile, str]]
) -> tuple[dict[str, list[RawImage]], str]:
    """Also returns how, in words. An image that is given several splits goes into the most held out of them."""
    signs = _signs(samples, labels, lists)
    given: dict[SourceFile, str] = {}
    for image, split in (pair for sign in signs.values() for pair in sign):
        given[image] = _more_held_out(split, given.get(image))
    source = " and ".join(signs)
    if "train" in given.values() and (stray := next((own for own in samples if own.image not in given), None)):
        raise InputError(
            f"{stray.image} is in no train, val or test split, though others are by {source}. Add it to one."
        )
    repeats = collections.Counter(PurePosixPath(sample.name).name for sample in samples)
    has_validation = "validation" in given.values()
    splits: dict[str, list[RawImage]] = {split: [] for split in _SPLITS}
    for sample in samples:
        file_name = PurePosixPath(sample.name).name
        tenth = tenth_of(sample.name if repeats[file_name] > 1 else file_name)
        split, drawn_from = given.get(sample.image, "train"), None
        if not given:
            split, drawn_from = {0: "validation", 1: "test"}.get(tenth, "train"), ALL
        elif split == "train" and tenth == 0 and not has_validation:
            split, drawn_from = "validation", "train"
        splits[split].append(dataclasses.replace(sample, drawn_from=drawn_from))
    how = f"The splits follow {source}." if given else "No split is given, so one is drawn by the images' names."
    return splits, how


def _signs(
    samples: Sequence[RawImage], labels: Mapping[SourceFile, Labelled], lists: Iterable[Mapping[SourceFile, str]]
) -> dict[str, list[tuple[SourceFile, str]]]:
    """For each way of giving splits that is in use, the images and their splits."""
    paths, label_paths = [PurePosixPath(own.name) for own in samples], [labels[own.image].file.path for own in samples]
    by_image = _if_contrasting([named_split(path.stem) for path in paths])
    signs = {
        "the folders' names": _if_contrasting([_in_folders(path, named_split) for path in paths])
        or [_in_folders(path, _plainly_named_split) for path in paths],
        "the label files' names": _by_label_file(paths, label_paths),
        "the label folders' names": _if_contrasting([named_split(path.parent.name) for path in label_paths]),
        "the images' names": by_image if all(by_image) else [],
        "the labels' split field": [_field_split(labels[own.image]) for own in samples],
    }
    found = {"the lists of images": [pair for own in lists for pair in own.items()]}
    for way, splits in signs.items():
        pairs = [(own.image, split) for own, split in zip(samples, splits, strict=False) if split]
        if pairs not in found.values():
            found[way] = pairs
    return {way: pairs for way, pairs in found.items() if pairs}


def _by_label_file(images: Sequence[PurePosixPath], label_files: Sequence[PurePosixPath]) -> list[str | None]:
    # A file that is named after its one image says no more than the image's name does.
    stems = [
        "" if named_split(image.stem) and image.stem in file.stem else file.stem
        for image, file in zip(images, label_files, strict=True)
    ]
    known = {_words(stem) for stem in stems}

    def if_unambiguous(stem: str) -> str | None:
        """As in `labels_test`, or in `mall_test` beside `mall`."""
        rest = tuple(word for word in _words(stem) if not named_split(word))
        return _plainly_named_split(stem) or (named_split(stem) if rest in known else None)

    splits = _if_contrasting(list(map(named_split, stems))) or list(map(if_unambiguous, stems))
    return splits if len(set(splits)) > 1 else []


def _if_contrasting(splits: list[str | None]) -> list[str | None]:
    """A word in a name, as in `train_station`, is a sign only if other names have another split's word."""
    return splits if len(set(splits) - {None}) > 1 else []


def _in_folders(path: PurePosixPath, read: Callable[[str], str | None]) -> str | None:
    return next(filter(None, (_plainly_named_split(folder) or read(folder) for folder in path.parent.parts)), None)


def _field_split(labelled: Labelled) -> str | None:
    file, annotation = labelled
    split = named_split(annotation.split)
    if annotation.split and not split and file.path.suffix.lower() != ".xml":  # CVAT's subsets may be anything.
        raise InputError(f"{annotation.origin}: the split {annotation.split!r} is not train, val or test. Rename it.")
    return split
