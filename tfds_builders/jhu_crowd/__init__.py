"""Registers `jhu_crowd`."""

from tfds_builders.jhu_crowd.builder import JhuCrowd

__all__ = ["JhuCrowd"]
