"""Reading images as people have them, and the rule for resizing them."""

import contextlib
import dataclasses
import enum
import io
import os
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tfds_builders.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
MAX_PIXELS = 175_000_000

ImageLike = str | os.PathLike[str] | Image.Image | UInt8[np.ndarray, "height width ..."]


class Drawing(enum.StrEnum):
    """How the names of the files that `chs` draws end. Whatever reads a folder passes over them."""

    HEATMAP = ".heatmap.png"
    OVERLAY = ".heatmap.mp4"
    PLOT = ".counts.png"
    SAMPLE = ".sample.png"

    @classmethod
    def is_one(cls, path: PurePath) -> bool:
        return path.name.endswith(tuple(cls))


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
        size_wh = self.size_for(image.size)
        return image if size_wh == image.size else image.resize(size_wh, Image.Resampling.BICUBIC)


def read_image(source: ImageLike) -> Image.Image:
    """Returns the picture upright and in 8-bit RGB. The caller's own image or array is left as it is."""
    if isinstance(source, np.ndarray):
        return upright_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with _errors_named("The image"):
            return upright_rgb(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a path, a PIL image or a uint8 NumPy array, not {type(source).__name__}.")
    with open_image(source, os.fspath(source)) as image:
        return upright_rgb(image)


@contextlib.contextmanager
def open_image(source: bytes | str | os.PathLike[str], name: str) -> Iterator[Image.Image]:
    """Opens a file without decoding it. Whatever goes wrong inside the block is reported under `name`."""
    with _errors_named(name), Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        yield image


def exif_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    image.load()  # Pillow turns a TIFF upright as it loads, so read the tag only afterwards.
    if exif_orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _from_16_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns nearly everything white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise InputError("its pixels are floats or 32-bit, whose range is not known. Save it with 8 or 16 bits.")
    return Image.fromarray((values >> 8).astype(np.uint8))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8:
        raise InputError(f"The array is {array.dtype}, whose range is ambiguous. Pass uint8 values from 0 to 255.")
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise InputError(
            f"The array has shape {array.shape}. Pass one image as (height, width, 3), with its channels last."
        )
    _check_size(array.shape[1], array.shape[0])
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"{width}x{height} is outside the limits of 1 pixel to {MAX_PIXELS // 10**6} megapixels.")


@contextlib.contextmanager
def _errors_named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink or cut it.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image that can be read. Save it as JPEG, PNG, WebP or TIFF.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or f'damaged image ({error})'}.") from error
