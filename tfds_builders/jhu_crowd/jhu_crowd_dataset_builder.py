"""JHU-Crowd++, version 2."""

from tfds_builders.annotations import text
from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import paired_samples
from tfds_builders.preparing.records import RawImage

_FOLDERS = {"train": "train", "validation": "val", "test": "test"}


class JhuCrowd(CrowdBuilder):
    HOMEPAGE = "http://www.crowd-counting.com"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download JHU-Crowd++ v2.0 from {HOMEPAGE}."
    DOWNLOAD_NAMES = "jhu"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        return {
            split: paired_samples(files, rf"{folder}/images/(\d+)\.jpg", rf"{folder}/gt/(\d+)\.txt", text.read_points)
            for split, folder in _FOLDERS.items()
        }
