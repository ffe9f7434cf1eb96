"""Registers `ucf_qnrf`."""

from tfds_builders.ucf_qnrf.builder import UcfQnrf

__all__ = ["UcfQnrf"]
