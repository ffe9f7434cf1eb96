"""Registers `custom_crowd`."""

from tfds_builders.custom_crowd.custom_crowd_dataset_builder import CustomCrowd

__all__ = ["CustomCrowd"]
