"""Draws a density map over its picture."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import Polygon
from tfds_builders.common.density import Points, inside

# The colour scale reads in people per square of this many of the picture's pixels.
SCALE_SQUARE = 100
_MIN_WIDTH, _MAX_SIDE = 480, 2048
# The scale ends no lower than this many people spread over the picture, or noise in an empty scene would look hot.
_FEWEST_PEOPLE_AT_PEAK = 100


def draw_heatmap(
    picture: Image.Image,
    prediction: Prediction,
    peak: float | None = None,
    outlines: Iterable[Polygon] = (),
    points_xy: Points | None = None,
) -> Image.Image:
    """A new image: the density over the picture, above the count and a colour scale that ends at `peak`.

    >>> picture = chs_jax.read_image("photo.jpg")
    >>> chs_jax.draw_heatmap(picture, chs_jax.load().predict(picture)).save("heatmap.png")
    """
    scale = min(max(1, _MIN_WIDTH / picture.width), _MAX_SIDE / max(picture.size))
    picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    peak = peak or peak_of(prediction)
    overlay = colour_over(picture, _per_square(prediction), peak)
    draw = ImageDraw.Draw(overlay)
    for polygon in outlines:
        draw.line((scale * np.vstack([polygon, polygon[:1]])).ravel().tolist(), "white", width=2)
    if points_xy is not None:
        draw_points(overlay, scale * points_xy)
    legend = _legend(max(picture.width, _MIN_WIDTH), *count_in_words(prediction.count, prediction.interval), peak)
    page = Image.new("RGB", (legend.width, overlay.height + legend.height))
    page.paste(overlay, ((page.width - overlay.width) // 2, 0))
    page.paste(legend, (0, overlay.height))
    return page


def draw_points(canvas: Image.Image, points_xy: Points, radius: float = 2.5) -> None:
    draw = ImageDraw.Draw(canvas)
    for x, y in points_xy[inside(points_xy, canvas.size)]:
        draw.circle((x, y), radius, "magenta", "white")


def peak_of(prediction: Prediction) -> float:
    """Where this prediction's own colour scale ends."""
    squares = prediction.size_hw[0] * prediction.size_hw[1] / SCALE_SQUARE**2
    return max(float(_per_square(prediction).max()), _FEWEST_PEOPLE_AT_PEAK / squares)


def colour_over(picture: Image.Image, values: Float[np.ndarray, "rows columns"], peak: float) -> Image.Image:
    """Colours the picture by `values` from 0 to `peak`, and leaves it clear where they are near 0."""
    levels = Image.fromarray((255 * np.clip(values / max(peak, 1e-12), 0, 1)).round().astype(np.uint8))
    levels = levels.resize(picture.size, Image.Resampling.BILINEAR)
    levels.putpalette(_palette().tobytes(), "RGBA")
    colours = levels.convert("RGBA")
    result = picture.copy()
    result.paste(colours, mask=colours)
    return result


def _per_square(prediction: Prediction) -> Float[np.ndarray, "rows columns"]:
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


def _legend(width: int, headline: str, subline: str, peak: float) -> Image.Image:
    unit = width / 48
    legend = Image.new("RGB", (width, round(4.6 * unit)), (24, 24, 24))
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
