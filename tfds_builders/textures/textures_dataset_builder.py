"""Textures, as pictures of nobody."""

from tfds_builders.common.sources import SourceFile
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.pairing import pictures_of_nobody, set_aside
from tfds_builders.preparing.records import RawImage


class Textures(CrowdBuilder):
    HOMEPAGE = "https://www.robots.ox.ac.uk/~vgg/data/dtd/"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download and unpack the archive at {HOMEPAGE}."
    DOWNLOAD_NAMES = "dtd|texture"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        def of_kinds(kinds: str) -> list[RawImage]:
            return pictures_of_nobody(files, rf"images/((?:{kinds})/[^/]+\.jpg)")

        return {
            "train": of_kinds("banded|braided|bubbly|chequered|cobwebbed|cracked|crystalline"),
            "validation": set_aside(of_kinds("blotchy"), 20)[0],
            "test": set_aside(of_kinds("bumpy"), 60)[0],
        }
