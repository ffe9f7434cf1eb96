"""UCF-QNRF."""

from tfds_builders.annotations import mat
from tfds_builders.builder import CrowdBuilder
from tfds_builders.records import Sample
from tfds_builders.sources import SourceFile, matching, paired


class UcfQnrf(CrowdBuilder):
    HOMEPAGE = "https://www.crcv.ucf.edu/data/ucf-qnrf/"
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download UCF-QNRF_ECCV18.zip from {HOMEPAGE}."
    DOWNLOAD_NAMES = "qnrf"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[Sample]]:
        splits = {}
        for split in ("train", "test"):
            images = matching(files, rf"{split}/(img_\d+)\.jpg")
            labels = matching(files, rf"{split}/(img_\d+)_ann\.mat")
            splits[split] = [
                Sample(image.path.name, image, mat.read_points(label)) for image, label in paired(images, labels)
            ]
        return splits
