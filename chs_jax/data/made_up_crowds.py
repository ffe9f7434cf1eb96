"""Makes up crowds of all sizes for a model to rehearse on. They need only look like crowds to that model."""

import io
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Real
from PIL import Image, ImageDraw, ImageFilter

# Drawn this much larger and then shrunk, as Pillow's shapes have hard edges.
_OVERSAMPLING = 2
_HEAD_RADII = (2.5, 14)
# The ground that each person has, in squared head radii.
_ROOM_PER_PERSON = (20, 200)

Pixels = Real[np.ndarray, "height width 3"]


def draw_crowd(rng: np.random.Generator, side: int, photos: Sequence[Image.Image]) -> bytes:
    """A square JPEG: the people in `photos` shrunk into a distant crowd, or drawn figures.

    Most figures stand on pieces of `photos` too, so that a model cannot tell these scenes by their look alone.
    """
    size = _OVERSAMPLING * side
    if rng.random() < 0.5:
        return _photographed(
            rng, _collage(rng, side, photos, rng.uniform(100, 250), _swap_colours).resize((size, size))
        )
    ground = _collage(rng, side, photos, rng.uniform(120, 600), _disguise) if rng.random() < 0.7 else _plain_ground(rng)
    scene = ground.resize((size, size))
    draw = ImageDraw.Draw(scene)
    for x, y in rng.random((rng.integers(30), 2)) * size:
        draw.rectangle((x, y, x + _log_uniform(rng, 3, 150), y + _log_uniform(rng, 3, 150)), _colour(rng))
    radius = _log_uniform(rng, *_HEAD_RADII)
    people = int(size**2 / radius**2 / _log_uniform(rng, *_ROOM_PER_PERSON))
    groups = rng.random((4, 2))
    places = groups[rng.integers(len(groups), size=people)] + rng.normal(0, (0.3, 0.12), (people, 2))
    for place in places[np.argsort(places[:, 1])]:  # From far to near, where people are larger.
        _draw_person(rng, draw, place * size, radius * (0.6 + 0.8 * place[1].clip(0, 1)) * rng.uniform(0.85, 1.15))
    return _photographed(rng, scene)


def _plain_ground(rng: np.random.Generator) -> Image.Image:
    return _image(rng.uniform(60, 210) + rng.normal(0, 10, 3) + rng.normal(0, 20, (5, 5, 1)))


def _collage(
    rng: np.random.Generator,
    side: int,
    photos: Sequence[Image.Image],
    piece_size: float,
    alter: Callable[[np.random.Generator, Pixels], Pixels],
) -> Image.Image:
    """Of resized and altered pieces. As they are, they would teach the old counts for the user's own scene."""
    collage, piece_side = Image.new("RGB", (side, side)), min(side, round(piece_size))
    for corner in itertools.product(range(0, side, piece_side), repeat=2):
        photo = photos[int(rng.integers(len(photos)))]
        cut = 0.6 * min(photo.size)
        x, y = rng.random(2) * np.subtract(photo.size, cut)
        piece = photo.resize((piece_side, piece_side), box=(x, y, x + cut, y + cut))
        collage.paste(_image(alter(rng, np.asarray(piece))), (corner[0], corner[1]))
    return collage


def _swap_colours(rng: np.random.Generator, piece: Pixels) -> Pixels:
    return piece[..., rng.permutation(3)] if rng.random() < 0.5 else piece


def _disguise(rng: np.random.Generator, piece: Pixels) -> Pixels:
    recoloured = 255 * (piece[..., rng.permutation(3)] / 255) ** rng.uniform(0.5, 1.2)
    return np.rot90(recoloured, rng.choice([0, 0, 0, 1, 2, 3]))


def _draw_person(
    rng: np.random.Generator, draw: ImageDraw.ImageDraw, head_xy: Float[np.ndarray, "2"], radius: float
) -> None:
    def at(*offsets: float) -> list[float]:
        """Pairs of x and y, in head radii from the head."""
        return [head_xy[index % 2] + radius * offset for index, offset in enumerate(offsets)]

    coat, trousers, skin = _colour(rng), _shade(_colour(rng), 0.5), _shade((225, 180, 155), rng.uniform(0.45, 1.05))
    for hand in (-1, 1):
        draw.line(at(0.7 * hand, 6, hand * rng.uniform(0, 1.8), 12), trousers, int(1.4 * radius))
    draw.rounded_rectangle(at(-1.8, 1.1, 1.8, 6.5), 1.2 * radius, coat)
    for hand in (-1, 1):
        draw.line(at(1.7 * hand, 2, hand * rng.uniform(1.2, 2.6), 6), _shade(coat, 0.7), int(radius))
    draw.line(at(0, 1.5, rng.normal(0, 0.5), 5), _colour(rng), int(radius * rng.random()))
    draw.ellipse(at(-1, -1.2, 1, 1), _shade((200, 170, 160), rng.uniform(0.08, 0.3)))
    if rng.random() < 0.65:  # The others have their backs turned.
        nose = rng.uniform(-0.3, 0.3)
        draw.ellipse(at(nose - 0.75, -0.55, nose + 0.75, 1.3), skin)
        for eye in (nose - 0.35, nose + 0.35):
            draw.ellipse(at(eye - 0.2, -0.05, eye + 0.2, 0.15), _shade(skin, 0.5))


def _photographed(rng: np.random.Generator, scene: Image.Image) -> bytes:
    """With a camera's blur, grain, exposure and compression."""
    shrunk = scene.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2.2))).reduce(_OVERSAMPLING)
    pixels = np.asarray(shrunk, np.float32)
    for grain in (16, 4, 1):
        noise = rng.normal(1, 0.1 * rng.random() ** 2, (math.ceil(shrunk.width / grain),) * 2).astype(np.float32)
        pixels = pixels * np.asarray(Image.fromarray(noise).resize(shrunk.size))[..., None]
    jpeg = io.BytesIO()
    _image(pixels * rng.uniform(0.55, 1.1) + rng.uniform(0, 50)).save(jpeg, "JPEG", quality=int(rng.integers(40, 95)))
    return jpeg.getvalue()


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    """Mostly dark and dull, as clothes are."""
    return _shade(rng.normal(1, 0.4 * rng.random(), 3).tolist(), 255 * rng.beta(0.8, 1.2))


def _shade(colour: Sequence[float], brightness: float) -> tuple[int, ...]:
    return tuple(min(max(int(channel * brightness), 0), 255) for channel in colour)


def _image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
