"""Prepared data sets, and the parts of them that a run trains on, chooses by and is scored on."""

import contextlib
import dataclasses
import hashlib
import importlib
import io
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import Float
from PIL import Image

from chs_jax.weights.mask import Mask
from tfds_builders import storage
from tfds_builders.buckets import StorageError, is_remote, storage_errors
from tfds_builders.builder import CrowdBuilder
from tfds_builders.errors import InputError
from tfds_builders.images import open_image, upright_rgb
from tfds_builders.records import Entry

log = logging.getLogger(__name__)

BUILDERS = ("custom_crowd", "generated_crowds", "jhu_crowd", "nwpu_crowd", "shanghaitech", "ucf_qnrf")


@dataclasses.dataclass(frozen=True)
class Example:
    image: Image.Image
    points_xy: Float[np.ndarray, "heads 2"]
    density: Float[np.ndarray, "height width"]

    def within(self, mask: Mask) -> "Example":
        mask.check_fits(self.image.size)
        points_xy = self.points_xy[mask.holds(self.points_xy / self.image.size)]
        # Each head inside keeps its whole unit, and none outside adds to it.
        density = self.density * mask.inside(self.density.shape)
        density *= len(points_xy) / max(density.sum(), 1e-6)
        return Example(Image.fromarray(mask.blank(np.asarray(self.image))), points_xy, density)


@dataclasses.dataclass(frozen=True)
class Item:
    """One record, not read until it is wanted."""

    dataset: str
    # The data set's own split: an image held out for validation still says "train".
    split: str
    entry: Entry
    records: "_Records" = dataclasses.field(repr=False, compare=False)
    position: int = dataclasses.field(repr=False)
    mask: Mask | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is from the user's own folder."""
        return self.dataset.startswith("custom_crowd")

    @property
    def given_split(self) -> str:
        """The split that the user or the data set's makers gave the image, or `ALL` if they gave none."""
        return self.entry.drawn_from or self.split

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def full_name(self) -> str:
        """Unique, where names repeat across splits and data sets."""
        if self.is_own:  # Its names are paths.
            return self.name
        return f"{self.dataset.removesuffix('/default')}/{self.split}/{self.name}"

    @property
    def count(self) -> int:
        return self.entry.heads

    def read(self) -> Example:
        record = self.records[self.position]
        with open_image(record["image"], self.name) as image:
            example = Example(upright_rgb(image), record["points"], record["density"])
        return example.within(self.mask) if self.mask else example


def prepare(dataset: str, *, source: str | None = None, cache: str | None = None, **settings: Any) -> CrowdBuilder:
    """Returns the builder of `dataset`, such as "shanghaitech/part_a", with its records up to date."""
    name, _, part = dataset.partition("/")
    if name not in BUILDERS:
        raise InputError(f"data.datasets: there is no data set {name!r}. Choose from {', '.join(BUILDERS)}.")
    importlib.import_module(f"tfds_builders.{name}")
    # TFDS narrates on standard output, which is for results.
    with (
        storage_errors(" or ".join(str(place) for place in (source, cache) if place) or dataset),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        builder = tfds.builder_cls(name)(config=part or None, source=source, data_dir=cache, **settings)
        builder.download_and_prepare()
    for note in builder.notes:
        log.info("%s", note if note.isprintable() else ascii(note))
    return builder


def splits(builders: Sequence[CrowdBuilder]) -> dict[str, list[Item]]:
    """The data sets' splits, joined by name.

    A data set with no validation split of its own gives up a fixed tenth of its training split for one.
    """
    joined: dict[str, list[Item]] = {"train": [], "validation": [], "test": []}
    for builder in builders:
        own = {split: items_of(builder, split) for split in builder.index}
        if "validation" not in own and "train" in own:
            own["train"], own["validation"] = hold_out_tenth(own["train"])
        for split, items in own.items():
            joined.setdefault(split, []).extend(items)
    return joined


def hold_out_tenth(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Chooses by name alone, so that every seed and every machine holds out the same images."""
    ranked = sorted(items, key=lambda item: hashlib.sha256(item.name.encode()).digest())
    held_out = set(ranked[: min(max(1, len(items) // 10), len(items) - 1)])
    return [item for item in items if item not in held_out], [item for item in items if item in held_out]


def items_of(builder: CrowdBuilder, split: str) -> list[Item]:
    records = _Records(builder, split)
    return [
        Item(f"{builder.name}/{builder.variant}", split, entry, records, position)
        for position, entry in enumerate(records.entries)
    ]


class _Records:
    """A split's records as they are now, even if another process prepares the data again."""

    def __init__(self, builder: CrowdBuilder, split: str) -> None:
        self.entries, self._folder = builder.index[split], builder.data_path
        with storage_errors(self._folder):
            # TFDS's image decoder changes with the packages installed.
            self._source = builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})
        # An open file outlives its replacement. A bucket has no such thing, so there the change is only noticed.
        if not is_remote(self._folder):
            for shard_end in itertools.accumulate(builder.info.splits[split].shard_lengths):
                self[shard_end - 1]

    def __getitem__(self, position: int) -> dict[str, Any]:
        try:
            with storage_errors(self._folder):
                record = self._source[position]
        except StorageError as error:
            storage.distrust(self._folder)
            raise StorageError(f"{error} If the records are damaged, the same command builds them again.") from error
        if not self.entries[position].describes(record):
            raise InputError(f"{self._folder} was prepared again from other data while this command was using it.")
        return record
