"""Registers `generated_crowds`."""

from tfds_builders.generated_crowds.builder import GeneratedCrowds

__all__ = ["GeneratedCrowds"]
