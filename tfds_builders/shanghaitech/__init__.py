"""Registers `shanghaitech/part_a` and `shanghaitech/part_b`."""

from tfds_builders.shanghaitech.shanghaitech_dataset_builder import Shanghaitech

__all__ = ["Shanghaitech"]
