"""Reading images as people have them, and the rule for resizing them."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from tfds_builders.common import pillow_gaps
from tfds_builders.common.errors import InputError, errors_about

_HEIF_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", *_HEIF_SUFFIXES)
MAX_PIXELS = 175_000_000

Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
ImageLike = Encoded | Image.Image | UInt8[np.ndarray, "height width ..."]

# What turns a photo upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class TooLargeError(InputError):
    """The image has more than `MAX_PIXELS`."""


@dataclasses.dataclass(frozen=True)
class ResizeRule:
    """Brings the short side into [min_side, max_side]. A thin strip is enlarged only until it is 8 x min_side long."""

    min_side: int = 512
    max_side: int = 2048

    def size_for(self, size_wh: tuple[int, int]) -> tuple[int, int]:
        short, long = sorted(size_wh)
        enlargement = max(1, min(self.min_side / short, 8 * self.min_side / long))
        scale = min(enlargement, self.max_side / short)
        return round(size_wh[0] * scale), round(size_wh[1] * scale)

    def apply(self, image: Image.Image) -> Image.Image:
        return resized(image, self.size_for(image.size))


def resized(image: Image.Image, size_wh: tuple[int, int]) -> Image.Image:
    return image if size_wh == image.size else image.resize(size_wh, Image.Resampling.BICUBIC)


def read_image(source: ImageLike) -> Image.Image:
    """Returns the picture turned upright by its EXIF tag, in 8-bit RGB. The caller's image or array is left as it is.

    >>> read_image("photo.jpg").mode
    'RGB'
    """
    if isinstance(source, np.ndarray):
        return upright_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with _errors_named("The image"):
            return upright_rgb(source)
    is_path = isinstance(source, str | os.PathLike)
    with open_image(source if is_path else _bytes_of(source), str(source) if is_path else "The image") as image:
        return upright_rgb(image)


def snapshot(source: ImageLike) -> ImageLike:
    """The same picture, safe from a caller who goes on to refill a buffer or close a file."""
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, Image.Image):
        return read_image(source).copy()
    return source if isinstance(source, str | os.PathLike) else _bytes_of(source)


def _bytes_of(source: object) -> bytes:
    is_binary_file = hasattr(source, "read") and not isinstance(source, io.TextIOBase)
    content = source.read() if is_binary_file else source  # type: ignore[attr-defined]
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InputError(
            f"Expected a path, bytes, a binary file, a PIL image or a uint8 NumPy array, not {type(source).__name__}."
        )
    return bytes(content)


@contextlib.contextmanager
def open_image(source: Encoded, name: str) -> Iterator[Image.Image]:
    """Opens a file without decoding it. Whatever goes wrong inside the block is reported under `name`."""
    pillow_gaps.enable_heif()
    file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    with _errors_named(name), Image.open(file) as image:
        yield image


def exif_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in _TURNS else 1


def upright_rgb(image: Image.Image) -> Image.Image:
    check_size(*image.size)
    image = pillow_gaps.decode(image)  # Pillow turns a TIFF upright as it loads, so read the tag only afterwards.
    if (orientation := exif_orientation(image)) != 1:
        # Not `exif_transpose`, which writes all tags out again and fails on any of the wrong type.
        image = image.transpose(_TURNS[orientation])
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        raise InputError(f"The array is {array.dtype}, whose range is ambiguous. Pass uint8 values from 0 to 255.")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise InputError(
            f"The array has shape {array.shape}. Pass one image as (height, width, 3), with its channels last."
        )
    check_size(array.shape[1], array.shape[0])
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        kind = TooLargeError if width * height else InputError
        raise kind(f"{width}x{height} is outside the limits of 1 pixel to {MAX_PIXELS // 10**6} megapixels.")


@contextlib.contextmanager
def _errors_named(name: str) -> Iterator[None]:
    with errors_about(name):
        try:
            yield
        except InputError:  # It is a ValueError, and already says what is wrong.
            raise
        except Image.DecompressionBombError as error:
            raise TooLargeError(f"over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink or cut it.") from error
        except UnidentifiedImageError as error:
            if name.lower().endswith(_HEIF_SUFFIXES) and not pillow_gaps.enable_heif():
                raise InputError("HEIC needs the `heic` extra: run `pip install pillow-heif`.") from error
            raise InputError("not an image that can be read. Save it as JPEG, PNG, WebP or TIFF.") from error
        except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
            raise InputError(f"{getattr(error, 'strerror', None) or f'damaged image ({error})'}.") from error
