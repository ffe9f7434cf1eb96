"""Beijing-BRT, split so that the test camera is never trained on."""

from tfds_builders.annotations import arrays
from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import paired_samples, set_aside
from tfds_builders.preparing.records import RawImage


class BeijingBrt(CrowdBuilder):
    HOMEPAGE = "https://github.com/XMU-smartdsp/Beijing-BRT-dataset"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download the repository at {HOMEPAGE}."
    DOWNLOAD_NAMES = "brt"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        # A frame's name is its platform and its time.
        first, second = (
            paired_samples(files, rf"frame/({name})\.jpg", rf"ground_truth/({name})\.mat", arrays.read_points)
            for name in (r"1-\d+", r"2-\d+")
        )
        return {"train": first[:-30], "validation": first[-30:], "test": set_aside(second, 60)[0]}
