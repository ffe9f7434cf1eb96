"""Draws a crowd that is in none of the splits: python -m tfds_builders.generated_crowds FILE"""

import sys

import numpy as np

from tfds_builders.generated_crowds.scenes import SIZE_WH, draw_scene, scatter_heads

HEADS = 60
rng = np.random.default_rng(2023)
draw_scene(rng, SIZE_WH, scatter_heads(rng, SIZE_WH, HEADS)).save(sys.argv[1])
print(f"Drew {HEADS} people in {sys.argv[1]}")
