"""Decodes the ordinary files that Pillow by itself reads wrongly or not at all."""

import functools
import io
import re
from typing import Any

import numpy as np
from jaxtyping import Integer
from PIL import Image

from tfds_builders.common.errors import InputError

_JPEG_END = b"\xff\xd9"
# So many of the brightest values may be hot pixels, or a caption drawn at full white.
_OUTLIER_SHARE = 0.005


@functools.cache
def enable_heif() -> bool:
    try:
        import pillow_heif
    except ImportError:  # It is optional, as its wheels are under the GPL.
        return False
    pillow_heif.register_heif_opener(thumbnails=False)
    return True


def decode(image: Image.Image) -> Image.Image:
    """Loads the image, and returns it or a copy, with 8 bits a channel and its EXIF tags."""
    tiles = list(getattr(image, "tile", None) or [])
    is_deep_colour = image.mode in ("RGB", "RGBA") and any(re.search(r"RGB[AX]?;16[BLN]", str(tile)) for tile in tiles)
    content = _content(image) if is_deep_colour else b""
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or not (whole := _with_end_marker(_content(image))):
            raise
        return whole
    if is_deep_colour:
        return _with_tags_of(image, _from_deep_colour(image, _low_bytes(content, tiles)))
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise InputError("its pixels are floats or 32-bit, whose range is not known. Save it with 8 or 16 bits.")
        return _with_tags_of(image, _to_8_bits(values))
    return image


def _content(image: Any) -> bytes:
    image.fp.seek(0)
    return image.fp.read()


def _with_end_marker(content: bytes) -> Image.Image | None:
    """The picture, if the marker is all that it lacks. Then whatever is put before the marker changes nothing."""
    stem = content.removesuffix(b"\xff")
    bare, padded = (Image.open(io.BytesIO(stem + filler + _JPEG_END)) for filler in (b"", b"\xa5" * 64))
    return bare if bare.tobytes() == padded.tobytes() else None


def _low_bytes(content: bytes, tiles: list[Any]) -> Image.Image:
    """Pillow keeps the high byte of a 16-bit colour. Told the other byte order, it keeps the low one."""

    def other_order(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    image: Any = Image.open(io.BytesIO(content))
    image.tile = [
        tile._replace(
            args=other_order(args) if isinstance(args := tile.args, str) else (other_order(args[0]), *args[1:])
        )
        for tile in tiles
    ]
    return image


def _from_deep_colour(high: Image.Image, low: Image.Image) -> Image.Image:
    values = np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)
    image = _to_8_bits(values[..., :3])
    if high.mode == "RGBA":
        image.putalpha(_to_8_bits(values[..., 3]))
    return image


def _to_8_bits(values: Integer[np.ndarray, "height width ..."]) -> Image.Image:
    """Cameras store 10, 12 or 14 bits in 16 without scaling them, and only the values tell how many."""
    brightest = int(np.quantile(values, 1 - _OUTLIER_SHARE, method="lower"))
    bits = next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)
    return Image.fromarray(np.minimum(values >> (bits - 8), 255).astype(np.uint8))


def _with_tags_of(original: Image.Image, copy: Image.Image) -> Image.Image:
    copy.getexif().update(original.getexif())
    return copy
