"""Prepares data sets by name, and joins their splits."""

import contextlib
import dataclasses
import importlib
import io
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow_datasets as tfds

import tfds_builders
from chs_jax.data.other_builders import OtherRecords, prepared_other
from chs_jax.data.prepared import OWN_FOLDER, OWN_UNLABELLED_FOLDER, CrowdRecords, PreparedImage, Records, Splits
from chs_jax.drawings import Drawing
from tfds_builders.common.buckets import storage_errors
from tfds_builders.common.errors import InputError
from tfds_builders.common.hold_out import exact_tenth
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.records import SPLITS, UNLABELLED, Recipe

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    # With its part, as its images give it.
    name: str
    folder: str
    splits: Splits


def prepare(dataset: str, *, source: str | None = None, cache: str | None = None, **settings: Any) -> Dataset:
    """Brings the records of `dataset`, such as "shanghaitech/part_a", up to date. `settings` are its builder's."""
    builder = prepared_builder(dataset, source=source, cache=cache, **settings)
    records: dict[str, Records]
    if isinstance(builder, CrowdBuilder):
        part = builder.variant
        records = {split: CrowdRecords(builder, split, entries) for split, entries in builder.index.items()}
    else:
        part = builder.builder_config.name if builder.builder_config else "default"
        records = {split: OtherRecords(builder, split, Recipe(**settings)) for split in builder.info.splits}
    for split in records.keys() - {*SPLITS, UNLABELLED}:
        log.warning("%s's split %r goes unused. To use it, name it %s.", dataset, split, " or ".join(SPLITS))
    name = f"{builder.name}/{part}"
    images = {
        split: [PreparedImage(name, split, entry, own, position) for position, entry in enumerate(own.entries)]
        for split, own in records.items()
    }
    return Dataset(name, builder.data_dir, images)


def prepared_builder(dataset: str, *, source: str | None = None, cache: str | None = None, **settings: Any) -> Any:
    name, _, part = dataset.partition("/")
    kind = _builder_class(name)
    with _speaking_as_chs(" or ".join(str(place) for place in (source, cache) if place) or dataset):
        if not issubclass(kind, CrowdBuilder):
            return prepared_other(kind, part, source, cache)
        settings |= {"skipped_endings": tuple(Drawing)} if name in (OWN_FOLDER, OWN_UNLABELLED_FOLDER) else {}
        builder = kind(config=part or None, source=source, data_dir=cache, **settings)
        builder.download_and_prepare()
    for note in map(_with_flags, builder.notes):
        log.info("%s", note if note.isprintable() else ascii(note))
    return builder


def _builder_class(name: str) -> type[tfds.core.DatasetBuilder]:
    """Defining a builder's class is what registers it with TFDS."""
    if name in tfds_builders.names():
        importlib.import_module(f"tfds_builders.{name}")
    try:
        return tfds.core.registered.imported_builder_cls(name)
    except tfds.core.DatasetNotFoundError as error:
        raise InputError(
            f"data.datasets: there is no data set {name!r}. Choose from {', '.join(tfds_builders.names())}, or import "
            "your own builder in the config file."
        ) from error


@contextlib.contextmanager
def _speaking_as_chs(place: str) -> Iterator[None]:
    """Silences what TFDS prints on standard output, which is for results, and gives errors the command's flags."""
    try:
        with storage_errors(place), contextlib.redirect_stdout(io.StringIO()):
            yield
    except InputError as error:
        error.args = (_with_flags(str(error)),)
        raise


def _with_flags(message: str) -> str:
    """The builders' messages name their own keywords, as in `source=PATH`."""
    message = re.sub(r"`data_dir=([^`]*)`", r"--config.data.cache=\1", message)
    return re.sub(r"`(source|labels|boxes)=([^`]*)`", r"--config.data.\1=\2", message)


def splits(datasets: Sequence[Dataset]) -> Splits:
    """The data sets' splits, joined by name.

    A data set with no validation split of its own gives up a fixed tenth of its training split for one.
    """
    joined: Splits = {split: [] for split in SPLITS}
    for dataset in datasets:
        own = dict(dataset.splits)
        if "validation" not in own and (train := own.get("train")):
            held_out = exact_tenth([item.name for item in train])
            own["train"] = [item for item in train if item.name not in held_out]
            own["validation"] = [item for item in train if item.name in held_out]
        for split, items in own.items():
            joined.setdefault(split, []).extend(items)
    return joined
