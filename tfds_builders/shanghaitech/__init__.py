"""Registers `shanghaitech/part_a` and `shanghaitech/part_b`."""

from tfds_builders.shanghaitech.builder import Shanghaitech

__all__ = ["Shanghaitech"]
