"""ShanghaiTech, in both of the folder spellings in circulation."""

from typing import ClassVar

import tensorflow_datasets as tfds

from tfds_builders.annotations import arrays
from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import paired_samples
from tfds_builders.preparing.records import RawImage


class Shanghaitech(CrowdBuilder):
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="part_a", description="Dense crowds from the web"),
        tfds.core.BuilderConfig(name="part_b", description="Streets of Shanghai"),
    ]
    HOMEPAGE = "https://github.com/desenzhou/ShanghaiTechDataset"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download ShanghaiTech through the links at {HOMEPAGE}."
    DOWNLOAD_NAMES = "shanghai|^part_[ab]"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        folders = {split: f"{self.variant}(?:_final)?/{split}_data" for split in ("train", "test")}
        return {
            split: paired_samples(
                files,
                rf"{folder}/images/([^/]+)\.jpg",
                rf"{folder}/ground[-_]truth/GT_([^/]+)\.mat",
                arrays.read_points,
            )
            for split, folder in folders.items()
        }
