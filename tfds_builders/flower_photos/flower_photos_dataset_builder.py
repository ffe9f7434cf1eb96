"""Flowers, as pictures of nobody."""

from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import pictures_of_nobody, set_aside
from tfds_builders.preparing.records import RawImage


class FlowerPhotos(CrowdBuilder):
    HOMEPAGE = "https://www.tensorflow.org/datasets/catalog/tf_flowers"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download and unpack flower_photos.tgz, which {HOMEPAGE} names."
    DOWNLOAD_NAMES = "flower"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        def of_kinds(kinds: str, most: int) -> list[RawImage]:
            return set_aside(pictures_of_nobody(files, rf"flower_photos/((?:{kinds})/[^/]+\.jpg)"), most)[0]

        return {
            "train": of_kinds("dandelion|sunflowers|tulips", 1000),
            "validation": of_kinds("roses", 20),
            "test": of_kinds("daisy", 60),
        }
