"""SCUT-HEAD's Part B. Part A, a few fixed cameras, is left out so that it can judge models as an unseen scene."""

from tfds_builders.annotations.formats import read_annotations
from tfds_builders.common.density import Points
from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import paired_samples, set_aside
from tfds_builders.preparing.records import RawImage


class ScutHead(CrowdBuilder):
    HOMEPAGE = "https://github.com/HCIILAB/SCUT-HEAD-Dataset-Release"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download Part B through the links at {HOMEPAGE}."
    DOWNLOAD_NAMES = "scut"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        photos = paired_samples(files, r"JPEGImages/(PartB_\d+)\.jpg", r"Annotations/(PartB_\d+)\.xml", _centres)
        validation, train = set_aside(photos, 40)
        return {"train": train, "validation": validation}


def _centres(file: SourceFile) -> Points:
    return read_annotations(file)[1][0].points()
