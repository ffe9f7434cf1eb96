"""Registers `scut_head`."""

from tfds_builders.scut_head.scut_head_dataset_builder import ScutHead

__all__ = ["ScutHead"]
