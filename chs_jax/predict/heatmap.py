"""Draws a density map over its picture."""

import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import Polygon
from tfds_builders.common.density import Points, inside

# The colour scale reads in people per square of this many of the picture's pixels.
SCALE_SQUARE = 100
_MIN_WIDTH, _MAX_SIDE = 480, 2048
_DARK = (24, 24, 24)
# The scale ends no lower than this many people spread over the picture, or noise in an empty scene would look hot.
_FEWEST_PEOPLE_AT_PEAK = 100


def draw_heatmap(
    picture: Image.Image,
    prediction: Prediction,
    peak: float | None = None,
    outlines: Mapping[str, Polygon] | None = None,
    points_xy: Points | None = None,
) -> Image.Image:
    """A new image: the density over the picture, above the count and a colour scale that ends at `peak`.

    Each of `outlines` is labelled with its key.

    >>> picture = chs_jax.read_image("photo.jpg")
    >>> chs_jax.draw_heatmap(picture, chs_jax.load().predict(picture)).save("heatmap.png")
    """
    shown = at_drawing_size(picture)
    scale, peak = shown.width / picture.width, peak or peak_of(prediction)
    overlay = colour_over(shown, per_square(prediction), peak)
    _draw_outlines(overlay, {label: scale * polygon for label, polygon in (outlines or {}).items()})
    if points_xy is not None:
        draw_points(overlay, scale * points_xy)
    legend = draw_legend(shown.width, prediction, peak)
    page = Image.new("RGB", (legend.width, overlay.height + legend.height))
    page.paste(overlay, ((page.width - overlay.width) // 2, 0))
    page.paste(legend, (0, overlay.height))
    return page


def at_drawing_size(picture: Image.Image) -> Image.Image:
    scale = min(max(1, _MIN_WIDTH / picture.width), _MAX_SIDE / max(picture.size))
    return picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))


def _draw_outlines(canvas: Image.Image, outlines: Mapping[str, Polygon]) -> None:
    draw = ImageDraw.Draw(canvas)
    for polygon in outlines.values():
        draw.line(np.vstack([polygon, polygon[:1]]).ravel().tolist(), "white", width=2)
    for label, polygon in outlines.items():
        font, on_one_line = _label_font(max(12, canvas.width // 48)), " ".join(label.split())
        size_wh = np.array(font.getbbox(on_one_line)[2:])
        # By the outline's top left corner, and inside the picture.
        corner_xy = polygon[polygon.sum(axis=1).argmin()] + 6
        x, y = np.maximum(np.minimum(corner_xy, canvas.size - size_wh - 6), 6)
        draw.rectangle((x - 4, y - 2, x + size_wh[0] + 4, y + size_wh[1] + 4), _DARK)
        draw.text((x, y), on_one_line, "white", font)


@functools.cache
def _label_font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own has no accents, Greek or Cyrillic, which users' names may hold."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def draw_points(canvas: Image.Image, points_xy: Points, radius: float = 2.5) -> None:
    draw = ImageDraw.Draw(canvas)
    for x, y in points_xy[inside(points_xy, canvas.size)]:
        draw.circle((x, y), radius, "magenta", "white")


def peak_of(prediction: Prediction, fewest_people: float = _FEWEST_PEOPLE_AT_PEAK) -> float:
    """Where this prediction's own colour scale ends."""
    squares = prediction.size_hw[0] * prediction.size_hw[1] / SCALE_SQUARE**2
    return max(float(per_square(prediction).max()), fewest_people / squares)


def colour_over(picture: Image.Image, values: Float[np.ndarray, "rows columns"], peak: float) -> Image.Image:
    """Colours the picture by `values` from 0 to `peak`, and leaves it clear where they are near 0."""
    colours, result = colour_layer(values, peak, picture.size), picture.copy()
    result.paste(colours, mask=colours)
    return result


def colour_layer(values: Float[np.ndarray, "rows columns"], peak: float, size_wh: tuple[int, int]) -> Image.Image:
    levels = Image.fromarray((255 * np.clip(values / max(peak, 1e-12), 0, 1)).round().astype(np.uint8))
    levels = levels.resize(size_wh, Image.Resampling.BILINEAR)
    levels.putpalette(_palette().tobytes(), "RGBA")
    return levels.convert("RGBA")


def per_square(prediction: Prediction) -> Float[np.ndarray, "rows columns"]:
    pixels_per_cell = prediction.size_hw[0] * prediction.size_hw[1] / prediction.cells.size
    return prediction.cells * (SCALE_SQUARE**2 / pixels_per_cell)


@functools.cache
def _palette() -> UInt8[np.ndarray, "256 4"]:
    import matplotlib  # Slow to import, and most counts are not drawn.

    levels = np.linspace(0, 1, 256)
    colours = matplotlib.colormaps["turbo"](0.1 + 0.85 * levels)
    colours[:, 3] = 0.65 * np.minimum(levels / 0.15, 1)
    return (255 * colours).astype(np.uint8)


def count_in_words(count: float, interval: tuple[float, float] | None) -> tuple[str, str]:
    """A headline and a line below it. With a range, numbers have two digits, and the range is rounded outwards."""
    noun = "person" if round(count) == 1 else "people"
    if not interval:
        return f"{count:,.0f} {noun}", ""

    def rounded(value: float, towards: Callable[[float], int]) -> str:
        unit = 10 ** max(0, len(str(int(value))) - 2)
        return f"{towards(value / unit) * unit:,}"

    low, high = rounded(interval[0], math.floor), rounded(interval[1], math.ceil)
    return f"About {rounded(count, round)} {noun}", f"likely {low} to {high}"


def draw_legend(width: int, prediction: Prediction, peak: float) -> Image.Image:
    """The count and the colour scale, to go below a picture of that width."""
    headline, subline = count_in_words(prediction.count, prediction.interval)
    width = max(width, _MIN_WIDTH)
    unit = width / 48
    legend = Image.new("RGB", (width, round(4.6 * unit)), _DARK)
    draw = ImageDraw.Draw(legend)
    if subline:
        draw.text((unit, 1.5 * unit), headline, "white", ImageFont.load_default(2 * unit), "lm")
        draw.text((unit, 3.5 * unit), subline, "white", ImageFont.load_default(1.4 * unit), "lm")
    else:
        draw.text((unit, 2.3 * unit), headline, "white", ImageFont.load_default(2.4 * unit), "lm")
    left, right, font = round(24 * unit), round(47 * unit), ImageFont.load_default(1.2 * unit)
    bar = Image.fromarray(_palette()[None, :, :3]).resize((right - left, round(1.2 * unit)))
    legend.paste(bar, (left, round(0.9 * unit)))
    caption = f"people per {SCALE_SQUARE}x{SCALE_SQUARE} px"
    top = np.format_float_positional(peak, 2, fractional=False, trim="-")
    for x, text, anchor in [(left, "0", "la"), ((left + right) / 2, caption, "ma"), (right, top, "ra")]:
        draw.text((x, 2.4 * unit), text, "white", font, anchor)
    return legend
