"""NWPU-Crowd, whose test labels are kept by its benchmark server."""

from tfds_builders.annotations.formats import read_annotations
from tfds_builders.annotations.typed import read_text
from tfds_builders.common.errors import InputError
from tfds_builders.common.sources import SourceFile, matching
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.records import UNLABELLED, RawImage

_LISTS = {"train": "train", "validation": "val", UNLABELLED: "test"}


class NwpuCrowd(CrowdBuilder):
    HOMEPAGE = "https://gjy3035.github.io/NWPU-Crowd-Sample-Code/"
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        f"Download NWPU-Crowd's images, jsons, train.txt, val.txt and test.txt through {HOMEPAGE} into one NWPU folder."
    )
    DOWNLOAD_NAMES = "nwpu"

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        lists = matching(files, r"(train|val|test)\.txt")
        images, labels = matching(files, r"(\d+)\.jpg"), matching(files, r"(\d+)\.json")
        if lists and (missing := {"train", "val"} - lists.keys()):
            raise InputError(
                f"{missing.pop()}.txt is missing from beside {next(iter(lists.values()))}. Download it too."
            )
        return {
            split: _listed(lists[name], images, None if split == UNLABELLED else labels)
            for split, name in _LISTS.items()
            if name in lists
        }


def _listed(listing: SourceFile, images: dict[str, SourceFile], labels: dict[str, SourceFile] | None) -> list[RawImage]:
    samples = []
    for number, line in enumerate(read_text(listing).splitlines(), start=1):
        for name in line.split()[:1]:
            for found, suffix in [(images, "jpg"), (labels, "json")]:
                if found is not None and name not in found:
                    raise InputError(f"{listing}, line {number}: there is no {name}.{suffix}. Download all the parts.")
            points_xy = None if labels is None else read_annotations(labels[name])[1][0].points()
            samples.append(RawImage(images[name].path.name, images[name], points_xy))
    return samples
