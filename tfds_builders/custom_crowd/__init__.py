"""Registers `custom_crowd`."""

from tfds_builders.custom_crowd.builder import CustomCrowd

__all__ = ["CustomCrowd"]
