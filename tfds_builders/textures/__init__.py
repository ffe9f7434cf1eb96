"""Registers `textures`."""

from tfds_builders.textures.textures_dataset_builder import Textures

__all__ = ["Textures"]
