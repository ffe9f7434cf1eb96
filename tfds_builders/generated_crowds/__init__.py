"""Registers `generated_crowds`."""

from tfds_builders.generated_crowds.generated_crowds_dataset_builder import GeneratedCrowds

__all__ = ["GeneratedCrowds"]
