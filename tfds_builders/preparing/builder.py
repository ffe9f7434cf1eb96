"""The base of every builder: one schema, and records that are never stale."""

import abc
import dataclasses
import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from google.protobuf import json_format
from tensorflow_datasets.core import dataset_info, file_adapters
from tensorflow_datasets.core.dataset_builder import FileReaderBuilder
from tqdm import tqdm

from tfds_builders.common.buckets import is_remote, names_in, reason, storage_errors, storage_path
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile, absolute, list_files
from tfds_builders.common.threads import ordered_map, usable_cores
from tfds_builders.preparing import placement, storage
from tfds_builders.preparing.records import IndexEntry, RawImage, Recipe, make_record, refuse_mostly_outside
from tfds_builders.preparing.tf_data import dataset_from_records

_RECORDS_PER_SHARD = 256
_MAX_THREADS = 8  # Each holds a decoded image, so more would cost gigabytes on large photos.


class _RecipeMetadata(tfds.core.MetadataDict):
    def load_metadata(self, data_dir: epath.PathLike) -> None:
        """A builder knows its own recipe, and a folder may not record it."""


class CrowdBuilder(FileReaderBuilder):
    """A crowd data set. Subclasses say where the images and points are, in `find_samples`.

    Args:
        source: The raw data, as a folder or a zip archive, local or on gs://. Default: TFDS's manual download folder.
        sigma, kernel, min_side, max_side: See `Recipe`. Each combination is prepared in a folder of its own.
        **kwargs: TFDS's own, such as `data_dir` and `file_format`, which defaults to "array_record".
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name="default")]
    HOMEPAGE: ClassVar[str | None] = None
    # Matches this data set's names in the manual download folder, which it shares with others.
    DOWNLOAD_NAMES: ClassVar[str] = "$^"
    # Raise it when the same files and points would give other records, so that those are built again.
    RULES_VERSION: ClassVar[int] = 1

    def __init__(
        self,
        *,
        source: epath.PathLike | None = None,
        sigma: float = Recipe.sigma,
        kernel: str = Recipe.kernel,
        min_side: int = Recipe.min_side,
        max_side: int = Recipe.max_side,
        config: str | tfds.core.BuilderConfig | None = None,
        **kwargs: Any,
    ) -> None:
        self.source = epath.Path(source).expanduser() if source else None
        self.recipe = Recipe(sigma, kernel, min_side, max_side)
        variants = [known.name for known in self.BUILDER_CONFIGS]
        self.variant: str = getattr(config, "name", config) or variants[0]
        self._notes: list[str] = []
        if self.variant not in variants:
            raise InputError(f"{self.name} has no part {self.variant!r}. Choose from {variants}.")
        folder_config: str | tfds.core.BuilderConfig = self.variant
        if self.recipe != Recipe() or self._identity():
            folder_config = tfds.core.BuilderConfig(f"{self.variant}_{_digest(self.recipe, self._identity())[:10]}")
        if is_remote(data_dir := kwargs.get("data_dir") or os.environ.get("TFDS_DATA_DIR", "")):
            kwargs["data_dir"] = storage_path(data_dir)
        super().__init__(config=folder_config, **kwargs)
        if not kwargs.get("file_format") and not self.is_prepared():
            self.info.set_file_format("array_record", override=True, override_if_initialized=True)
        self._original_state.update(config=config, source=source, **dataclasses.asdict(self.recipe))

    @abc.abstractmethod
    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        """Reads the labels among `files`, by split. Finding none is not an error here."""

    def _identity(self) -> str:
        """Whatever besides the recipe should give the prepared data a folder of its own."""
        return ""

    def _info(self) -> tfds.core.DatasetInfo:
        # The density is stored as plain bytes because ArrayRecord compresses them faster than TFDS's zlib.
        features = {
            "image": tfds.features.Image(shape=(None, None, 3), doc="Upright, and resized by the recipe's rule"),
            "points": tfds.features.Tensor(shape=(None, 2), dtype=np.float32, doc="x, y of each head, in pixels"),
            "density": tfds.features.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes", doc="Per pixel"),
            "count": tfds.features.Scalar(np.int64, doc="Heads as labelled, those outside the image included"),
            "name": tfds.features.Text(doc="The image's file name"),
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "density"),
            homepage=self.HOMEPAGE,
            metadata=_RecipeMetadata(dataclasses.asdict(self.recipe), part=self.variant),
        )

    def _build_data_dir(self, given_data_dir: str | None) -> tuple[str, str]:
        """TFDS's constructor goes on to read the folder's description, and would fail on a damaged one."""
        root, folder = super()._build_data_dir(given_data_dir)
        description = epath.Path(folder) / "dataset_info.json"
        if not is_remote(folder) and description.exists():
            try:
                dataset_info.read_from_json(description)
            except UnicodeDecodeError, json_format.ParseError:
                description.unlink()
        return root, folder

    def is_prepared(self) -> bool:
        with storage_errors(self.data_dir):
            return storage.read_index(self.data_path) is not None

    @property
    def index(self) -> dict[str, list[IndexEntry]]:
        """The name and number of people of each prepared record, by split."""
        return self._stored_index().splits

    @property
    def notes(self) -> list[str]:
        """What was decided about the raw data, for the user to check."""
        return [*self._notes, *self._stored_index().notes]

    def _stored_index(self) -> storage.Index:
        with storage_errors(self.data_dir):
            index = storage.read_index(self.data_path)
        if index is None:
            raise InputError(f"{self.data_dir} is not prepared yet. Call download_and_prepare() first.")
        return index

    def _as_dataset(
        self, split: str, decoders: Any = None, read_config: tfds.ReadConfig | None = None, shuffle_files: bool = False
    ) -> Any:
        if self.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            return super()._as_dataset(split, decoders, read_config, shuffle_files)
        return dataset_from_records(self, split, decoders, read_config or tfds.ReadConfig(), shuffle=shuffle_files)

    def download_and_prepare(
        self,
        *,
        download_dir: epath.PathLike | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        file_format: str | tfds.core.FileFormat | None = None,
        **kwargs: Any,
    ) -> None:
        """Builds the records, unless they were built from these very files with these settings."""
        config = dataclasses.replace(download_config or tfds.download.DownloadConfig(), try_download_gcs=False)
        manual_dir = epath.Path(
            config.manual_dir or epath.Path(download_dir or self.data_dir_root / "downloads") / "manual"
        )
        files = self._source_files(manual_dir)
        found = {split: samples[: config.max_examples_per_split] for split, samples in self.find_samples(files).items()}
        self._samples = {split: samples for split, samples in found.items() if samples}
        if file_format:
            self.info.set_file_format(file_format, override=True, override_if_initialized=True)
        if not self._samples:
            # The raw files are not needed once the records exist, but a path that was given must be right.
            if self.source or config.manual_dir or not self._is_intact():
                raise InputError(self._missing_data_message(manual_dir))
        elif config.download_mode.overwrite_dataset or not self._is_current():
            with storage.sole_writer(self.data_path):
                if config.download_mode.overwrite_dataset or not self._is_current():
                    storage.discard(self.data_path)
                    super().download_and_prepare(download_dir=download_dir, download_config=config, **kwargs)
        self._samples = {}
        self.info.read_from_directory(self.data_dir)
        refuse_mostly_outside([entry for entries in self.index.values() for entry in entries], self.source or self.name)

    def _source_files(self, manual_dir: epath.Path) -> list[SourceFile]:
        if self.source:
            return list(list_files(self.source))
        folder = absolute(manual_dir)
        if re.search(self.DOWNLOAD_NAMES, folder.name, re.IGNORECASE):
            return list(list_files(folder))
        ours = [name for name in sorted(names_in(folder)) if re.search(self.DOWNLOAD_NAMES, name, re.IGNORECASE)]
        return [file for name in ours for file in list_files(folder / name)]

    def _missing_data_message(self, manual_dir: epath.Path) -> str:
        return (
            f"Found no {self.name} data in {self.source or manual_dir}. {self.MANUAL_DOWNLOAD_INSTRUCTIONS} Put it in "
            f"{manual_dir}, zipped or unpacked, or give its path with `source=PATH`."
        )

    def _fingerprint(self) -> str:
        samples = [(split, sample.fingerprint) for split, samples in self._samples.items() for sample in samples]
        rules = [self.RULES_VERSION] if self.RULES_VERSION > 1 else []
        return _digest(self.recipe, self.info.file_format.value, samples, *rules)

    def _is_current(self) -> bool:
        index = storage.read_index(self.data_path)
        return index is not None and index.fingerprint == self._fingerprint() and self._is_intact()

    def _is_intact(self) -> bool:
        index = storage.read_index(self.data_path)
        return index is not None and storage.records_are_intact(self.data_path, index)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        self._on_stored_pixels, notes = _frame_of([sample for own in self._samples.values() for sample in own])
        if download_config and (most := download_config.max_examples_per_split):
            notes.append(
                f"This is a trial, with at most {most} images in a split. Give the raw data to prepare it all."
            )
        # TFDS's own writers encode on one thread and hold up to a gigabyte of records; this one streams.
        entries: dict[str, list[IndexEntry]] = {split: [] for split in self._samples}
        splits = [self._write_split(split, entries[split]) for split in self._samples]
        self.info.set_splits(tfds.core.SplitDict(splits))
        names = [name for split in splits for name in split.filenames]
        sizes = [(self.data_path / name).stat().length for name in names]
        storage.Index(self._fingerprint(), names, entries, notes, sizes).write(self.data_path)

    def _write_split(self, split: str, entries: list[IndexEntry]) -> tfds.core.SplitInfo:
        samples, template = self._samples[split], self._get_filename_template(split)
        records = enumerate(self._serialised(samples, entries, f"Preparing {self.name} {split}"))
        shards = math.ceil(len(samples) / _RECORDS_PER_SHARD)
        lengths = [len(part) for part in np.array_split(np.arange(len(samples)), shards)]
        paths = template.sharded_filepaths(shards)
        for path, length in zip(paths, lengths, strict=True):
            adapter = file_adapters.ADAPTER_FOR_FORMAT[self.info.file_format]
            with storage.local_draft(path) as draft:
                try:
                    adapter.write_examples(draft, itertools.islice(records, length))
                except RuntimeError as error:  # ArrayRecord's error for a full disk.
                    raise InputError(
                        f"Could not write {draft}: {reason(error)}. Free some space, or choose another folder with "
                        "`data_dir=DIR`."
                    ) from error
        size = sum(path.stat().length for path in paths)
        return tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=size, filename_template=template)

    def _serialised(self, samples: list[RawImage], entries: list[IndexEntry], title: str) -> Iterator[bytes]:
        def serialise(sample: RawImage) -> tuple[bytes, IndexEntry]:
            record, entry = make_record(sample, self.recipe, on_stored_pixels=self._on_stored_pixels)
            return self.info.features.serialize_example(record), entry

        results = ordered_map(serialise, samples, min(usable_cores(), _MAX_THREADS))
        for record, entry in tqdm(results, title, len(samples), leave=False, unit="image", disable=None):
            entries.append(entry)
            yield record


def _frame_of(samples: list[RawImage]) -> tuple[bool, list[str]]:
    """Whether the points lie on the pixels as stored, and a note where that matters."""
    headers = ordered_map(
        placement.read_header, (sample.image for sample in samples), min(usable_cores(), _MAX_THREADS)
    )
    labels = [sample.labels(header) for sample, header in zip(samples, headers, strict=True)]
    presumed = any(sample.ignore_exif for sample in samples)
    on_stored = placement.lie_on_stored_pixels(labels, presumed=presumed)
    placement.check_units_and_axes(labels, on_stored=on_stored)
    if not (turned := sum(own.header.orientation != 1 for own in labels)):
        return on_stored, []
    frame = "the pixels as stored" if on_stored else "the upright photos"
    return on_stored, [
        f"{turned} of {len(labels)} photos have an EXIF rotation. The labels are taken to lie on {frame}."
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
