"""Draws a crowd that is in none of the splits: python -m tfds_builders.generated_crowds FILE"""

import sys

import numpy as np

from tfds_builders.generated_crowds.scenes import SIZE_WH, draw_scene, scatter_people

PEOPLE = 60
rng = np.random.default_rng(2023)
draw_scene(rng, SIZE_WH, scatter_people(rng, SIZE_WH, PEOPLE)).save(sys.argv[1])
print(f"Drew {PEOPLE} people in {sys.argv[1]}")
