"""Registers `nwpu_crowd`."""

from tfds_builders.nwpu_crowd.nwpu_crowd_dataset_builder import NwpuCrowd

__all__ = ["NwpuCrowd"]
