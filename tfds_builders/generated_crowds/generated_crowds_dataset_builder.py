"""Drawn crowds, which need no download."""

import io
from pathlib import PurePosixPath
from typing import ClassVar

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders.common.sources import SourceFile
from tfds_builders.generated_crowds.scenes import SIZE_WH, draw_scene, scatter_people
from tfds_builders.preparing.builder import CrowdBuilder
from tfds_builders.preparing.records import RawImage

_IMAGES = {"default": {"train": 120, "test": 30}, "tiny": {"train": 10, "test": 3}}


class GeneratedCrowds(CrowdBuilder):
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in _IMAGES]

    def find_samples(self, files: list[SourceFile]) -> dict[str, list[RawImage]]:
        return {
            split: [_sample(f"{split}_{number}.png", [split_number, number]) for number in range(images)]
            for split_number, (split, images) in enumerate(_IMAGES[self.variant].items())
        }


def _sample(name: str, seed: list[int]) -> RawImage:
    rng = np.random.default_rng(seed)
    points_xy = scatter_people(rng, SIZE_WH, people=int(rng.integers(120)))

    def draw() -> bytes:
        buffer = io.BytesIO()
        draw_scene(np.random.default_rng([*seed, 1]), SIZE_WH, points_xy).save(buffer, "PNG")
        return buffer.getvalue()

    return RawImage(name, SourceFile(PurePosixPath(name), "drawn", draw), points_xy)
