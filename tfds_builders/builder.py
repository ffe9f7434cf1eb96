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
from tensorflow_datasets.core import file_adapters
from tensorflow_datasets.core.dataset_builder import FileReaderBuilder
from tqdm import tqdm

from tfds_builders import storage
from tfds_builders.buckets import is_remote, names_in, storage_errors, storage_path
from tfds_builders.errors import InputError
from tfds_builders.parallel import ordered_map, usable_cores
from tfds_builders.records import Entry, Recipe, Sample, make_record
from tfds_builders.sources import SourceFile, absolute, list_files

_RECORDS_PER_SHARD = 256
_MAX_THREADS = 8  # Each holds a decoded image, so more would cost gigabytes on large photos.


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

    def __init__(
        self,
        *,
        source: epath.PathLike | None = None,
        sigma: float = Recipe.sigma,
        kernel: str = Recipe.kernel,
        min_side: int = Recipe.min_side,
        max_side: int = Recipe.max_side,
        config: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.source = epath.Path(source).expanduser() if source else None
        self.recipe = Recipe(sigma, kernel, min_side, max_side)
        variants = [known.name for known in self.BUILDER_CONFIGS]
        self.variant = config or variants[0]
        if self.variant not in variants:
            raise InputError(f"{self.name} has no part {config!r}. Choose from {variants}.")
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
    def find_samples(self, files: list[SourceFile]) -> dict[str, list[Sample]]:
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
            features=tfds.features.FeaturesDict(features), supervised_keys=("image", "density"), homepage=self.HOMEPAGE
        )

    @property
    def index(self) -> dict[str, list[Entry]]:
        """The name and number of heads of each prepared record, by split."""
        with storage_errors(self.data_dir):
            index = storage.read_index(self.data_path)
        if index is None:
            raise InputError(f"{self.data_dir} is not prepared yet. Call download_and_prepare() first.")
        return index.splits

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
        self._samples = {split: samples for split, samples in self.find_samples(files).items() if samples}
        if file_format:
            self.info.set_file_format(file_format, override=True, override_if_initialized=True)
        if not self._samples:
            # The raw files are not needed once the records exist, but a path that was given must be right.
            if self.source or config.manual_dir or not storage.read_index(self.data_path):
                raise InputError(self._missing_data_message(manual_dir))
        elif config.download_mode.overwrite_dataset or not self._is_current():
            with storage.sole_writer(self.data_path):
                if config.download_mode.overwrite_dataset or not self._is_current():
                    storage.discard(self.data_path)
                    super().download_and_prepare(download_dir=download_dir, download_config=config, **kwargs)
        self._samples = {}
        self.info.read_from_directory(self.data_dir)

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
            f"{manual_dir}, zipped or unpacked, or give its path with --config.data.source=PATH (in Python: source=)."
        )

    def _fingerprint(self) -> str:
        samples = [(split, sample.fingerprint) for split, samples in self._samples.items() for sample in samples]
        return _digest(self.recipe, self.info.file_format.value, samples)

    def _is_current(self) -> bool:
        index = storage.read_index(self.data_path)
        return index is not None and index.fingerprint == self._fingerprint()

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        # TFDS's own writers encode on one thread and hold up to a gigabyte of records; this one streams.
        entries: dict[str, list[Entry]] = {split: [] for split in self._samples}
        splits = [self._write_split(split, entries[split]) for split in self._samples]
        self.info.set_splits(tfds.core.SplitDict(splits))
        storage.Index(self._fingerprint(), [name for split in splits for name in split.filenames], entries).write(
            self.data_path
        )

    def _write_split(self, split: str, entries: list[Entry]) -> tfds.core.SplitInfo:
        samples, template = self._samples[split], self._get_filename_template(split)
        records = enumerate(self._serialised(samples, entries, f"Preparing {self.name} {split}"))
        shards = math.ceil(len(samples) / _RECORDS_PER_SHARD)
        lengths = [len(part) for part in np.array_split(np.arange(len(samples)), shards)]
        paths = template.sharded_filepaths(shards)
        for path, length in zip(paths, lengths, strict=True):
            adapter = file_adapters.ADAPTER_FOR_FORMAT[self.info.file_format]
            with storage.local_draft(path) as draft:
                adapter.write_examples(draft, itertools.islice(records, length))
        size = sum(path.stat().length for path in paths)
        return tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=size, filename_template=template)

    def _serialised(self, samples: list[Sample], entries: list[Entry], title: str) -> Iterator[bytes]:
        def serialise(sample: Sample) -> tuple[bytes, Entry]:
            record, entry = make_record(sample, self.recipe)
            return self.info.features.serialize_example(record), entry

        results = ordered_map(serialise, samples, min(usable_cores(), _MAX_THREADS))
        for record, entry in tqdm(results, title, len(samples), leave=False, unit="image", disable=None):
            entries.append(entry)
            yield record


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
