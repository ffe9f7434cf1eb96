"""Registers `flower_photos`."""

from tfds_builders.flower_photos.flower_photos_dataset_builder import FlowerPhotos

__all__ = ["FlowerPhotos"]
