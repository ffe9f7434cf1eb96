"""Draws a square with groups of people in it."""

import numpy as np
from PIL import Image, ImageDraw

from tfds_builders.common.density import Points

SIZE_WH = (256, 192)
_SKINS = [(246, 208, 177), (224, 172, 125), (176, 122, 84), (120, 80, 56)]
_HAIR = [(25, 20, 18), (70, 45, 25), (120, 90, 45)]


def scatter_people(rng: np.random.Generator, size_wh: tuple[int, int], people: int) -> Points:
    """Most people stand in one of three groups; those who would fall outside stand anywhere."""
    centres = rng.uniform(0.1, 0.9, (3, 2))
    grouped = centres[rng.integers(3, size=people)] + rng.normal(0, 0.2, (people, 2))
    fits = ((grouped > 0) & (grouped < 1)).all(axis=1, keepdims=True)
    return np.where(fits, grouped, rng.random((people, 2))) * size_wh


def draw_scene(rng: np.random.Generator, size_wh: tuple[int, int], points_xy: Points) -> Image.Image:
    ground = rng.integers(120, 190) + rng.integers(-18, 18, (4, 5, 3))
    image = Image.fromarray(ground.astype(np.uint8)).resize(size_wh, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for x, y in rng.random((6, 2)) * size_wh:  # Crates, so that not every patch of colour is a person.
        draw.rectangle((x, y, x + rng.uniform(6, 24), y + rng.uniform(6, 16)), _colour(rng))
    for x, y in points_xy[np.argsort(points_xy[:, 1])]:
        radius = 2.5 + 1.5 * y / size_wh[1]  # Nearer people are larger.
        draw.ellipse((x - 1.4 * radius, y + 0.6 * radius, x + 1.4 * radius, y + 3.6 * radius), _colour(rng))
        head = (x - radius, y - radius, x + radius, y + radius)
        draw.ellipse(head, _SKINS[rng.integers(len(_SKINS))])
        draw.chord(head, 180, 360, _HAIR[rng.integers(len(_HAIR))])
    return image


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(40, 230, 3).tolist())
