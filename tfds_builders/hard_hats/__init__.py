"""Registers `hard_hats`."""

from tfds_builders.hard_hats.hard_hats_dataset_builder import HardHats

__all__ = ["HardHats"]
