"""Registers `coco_sample`."""

from tfds_builders.coco_sample.coco_sample_dataset_builder import CocoSample

__all__ = ["CocoSample"]
