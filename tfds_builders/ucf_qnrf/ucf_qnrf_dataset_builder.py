"""UCF-QNRF."""

from tfds_builders.annotations import arrays
from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import paired_samples
from tfds_builders.preparing.records import RawImage


class UcfQnrf(CrowdBuilder):
    HOMEPAGE = "https://www.crcv.ucf.edu/data/ucf-qnrf/"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download UCF-QNRF_ECCV18.zip from {HOMEPAGE}."
    DOWNLOAD_NAMES = "qnrf"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        return {
            split: paired_samples(files, rf"{split}/(img_\d+)\.jpg", rf"{split}/(img_\d+)_ann\.mat", arrays.read_points)
            for split in ("train", "test")
        }
