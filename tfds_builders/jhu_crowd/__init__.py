"""Registers `jhu_crowd`."""

from tfds_builders.jhu_crowd.jhu_crowd_dataset_builder import JhuCrowd

__all__ = ["JhuCrowd"]
