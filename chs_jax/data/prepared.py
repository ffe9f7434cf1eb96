"""The images of a prepared data set, and reading them from a `CrowdBuilder`'s records."""

import dataclasses
import itertools
from typing import Any, Protocol

import numpy as np
import tensorflow_datasets as tfds

from chs_jax.data.decoded import DecodedImage
from chs_jax.weights.mask import Mask
from chs_jax.weights.zoom import Zoom
from tfds_builders.common.buckets import StorageError, is_remote, storage_errors
from tfds_builders.common.errors import InputError
from tfds_builders.images import open_image, upright_rgb
from tfds_builders.preparing import storage
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.records import IndexEntry

OWN_FOLDER, OWN_UNLABELLED_FOLDER = "custom_crowd", "unlabelled_photos"


class Records(Protocol):
    """One split of one data set."""

    entries: list[IndexEntry]

    def decode(self, position: int) -> DecodedImage: ...


@dataclasses.dataclass(frozen=True)
class PreparedImage:
    """One record, not read until it is wanted."""

    dataset: str
    # The data set's own split: an image held out for validation still says "train".
    split: str
    entry: IndexEntry
    records: Records = dataclasses.field(repr=False, compare=False)
    position: int = dataclasses.field(repr=False)
    mask: Mask | None = None
    # For training. An image that is to be counted keeps its size, since the model chooses for itself.
    zoom: Zoom | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is from the user's own folder."""
        return self.dataset.partition("/")[0] == OWN_FOLDER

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

    def read(self) -> DecodedImage:
        decoded = self.records.decode(self.position)
        decoded = decoded.within(self.mask) if self.mask else decoded
        return decoded.at_working_size(self.zoom) if self.zoom else decoded


Splits = dict[str, list[PreparedImage]]


class CrowdRecords:
    """A split's records as they are now, even if another process prepares the data again."""

    def __init__(self, builder: CrowdBuilder, split: str, entries: list[IndexEntry]) -> None:
        self.entries, self._folder = entries, builder.data_path
        with storage_errors(self._folder):
            # TFDS's image decoder changes with the packages installed.
            self._source = builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})
        # Reading from each shard opens it, and an open file survives being replaced. On a bucket, where it does not,
        # `_read` notices the change.
        if not is_remote(self._folder):
            for shard_end in itertools.accumulate(builder.info.splits[split].shard_lengths):
                self._read(shard_end - 1)

    def decode(self, position: int) -> DecodedImage:
        record = self._read(position)
        with open_image(record["image"], self.entries[position].name) as image:
            pixels = np.asarray(upright_rgb(image))
        # An unlabelled image's density is stored as a single NaN.
        density = np.ascontiguousarray(np.broadcast_to(record["density"], pixels.shape[:2]))
        return DecodedImage(pixels, record["points"], density)

    def _read(self, position: int) -> dict[str, Any]:
        try:
            with storage_errors(self._folder):
                record = self._source[position]
        except StorageError as error:
            storage.distrust(self._folder)
            raise StorageError(f"{error} If the records are damaged, the same command builds them again.") from error
        if not self.entries[position].describes(record):
            raise InputError(f"{self._folder} was prepared again from other data while this command was using it.")
        return record
