"""Registers `ucf_qnrf`."""

from tfds_builders.ucf_qnrf.ucf_qnrf_dataset_builder import UcfQnrf

__all__ = ["UcfQnrf"]
