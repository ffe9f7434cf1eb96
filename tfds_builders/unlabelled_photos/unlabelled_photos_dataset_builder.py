"""The user's own folder of images that have no labels."""

from etils import epath

from tfds_builders.common.sources import SourceFile
from tfds_builders.custom_crowd.custom_crowd_dataset_builder import CustomCrowd
from tfds_builders.custom_crowd.folder import find_images, name_within
from tfds_builders.preparing.records import UNLABELLED, RawImage


class UnlabelledPhotos(CustomCrowd):
    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        images = find_images(self._without_skipped(files))
        return {UNLABELLED: [RawImage(name_within(self._root, image), image, None) for image in images]}

    def _missing_data_message(self, manual_dir: epath.Path) -> str:
        return f"Found no images in {self.source}."
