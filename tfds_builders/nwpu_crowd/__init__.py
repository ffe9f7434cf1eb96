"""Registers `nwpu_crowd`."""

from tfds_builders.nwpu_crowd.builder import NwpuCrowd

__all__ = ["NwpuCrowd"]
