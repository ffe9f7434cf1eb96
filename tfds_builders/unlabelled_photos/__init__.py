"""Registers `unlabelled_photos`."""

from tfds_builders.unlabelled_photos.unlabelled_photos_dataset_builder import UnlabelledPhotos

__all__ = ["UnlabelledPhotos"]
