"""Registers `beijing_brt`."""

from tfds_builders.beijing_brt.beijing_brt_dataset_builder import BeijingBrt

__all__ = ["BeijingBrt"]
