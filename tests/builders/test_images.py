import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.helpers import crowd, write
from tfds_builders.errors import InputError
from tfds_builders.images import ResizeRule, read_image

PICTURE = crowd(size_wh=(64, 48))[0]


def distance(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.JPG"), ("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("RGBA", "a.png"), ("P", "a.png"), ("RGB", "a.webp")],
)
def test_colour_formats(tmp_path, mode, name):
    options = {} if name.endswith("tif") else {"quality": 100, "subsampling": 0, "lossless": True}
    (PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)).save(tmp_path / name, **options)
    assert distance(read_image(tmp_path / name), PICTURE) < 3


@pytest.mark.parametrize(("dtype", "name"), [("u1", "a.png"), ("<u2", "a.png"), ("<u2", "a.tif"), (">u2", "a.tif")])
def test_greyscale_of_8_and_16_bits(tmp_path, dtype, name):
    grey = np.asarray(PICTURE.convert("L"), int)
    Image.fromarray((grey * (1 if dtype == "u1" else 257)).astype(dtype)).save(tmp_path / name)
    assert distance(read_image(tmp_path / name), grey[..., None]) == 0


def test_what_is_transparent_is_not_seen():
    hidden = PICTURE.copy()
    hidden.putalpha(0)
    assert np.asarray(read_image(hidden)).min() == 255


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    tagged = PICTURE.copy()
    tagged.getexif()[0x0112] = orientation
    PICTURE.save(tmp_path / f"a{suffix}", exif=tagged.getexif(), lossless=True)
    assert distance(read_image(tmp_path / f"a{suffix}"), ImageOps.exif_transpose(tagged)) == 0
    assert distance(read_image(read_image(tmp_path / f"a{suffix}")), ImageOps.exif_transpose(tagged)) == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), "float32"),
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((1, 8, 8, 3), np.uint8), "channels last"),
        (np.zeros((0, 8, 3), np.uint8), "limits"),
        (Image.new("F", (4, 4)), "floats"),
        ([[1, 2]], "not list"),
        ("absent.jpg", "absent.jpg: No such file"),
    ],
)
def test_what_cannot_be_read_is_explained(source, message):
    with pytest.raises(InputError, match=message):
        read_image(source)


def test_a_cut_file_is_an_error(tmp_path):
    crowd()[0].save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=r"cut\.jpg: damaged"):
        read_image(write(tmp_path / "cut.jpg", (tmp_path / "a.jpg").read_bytes()[:3000]))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [13_300, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side):
    PICTURE.save(tmp_path / "a.png")
    small = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    with pytest.raises(InputError, match="175 megapixels"):
        read_image(write(tmp_path / "b.png", small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]))


@pytest.mark.parametrize(
    ("size", "resized"),
    [((1024, 768), (1024, 768)), ((400, 300), (683, 512)), ((6000, 4000), (3072, 2048)), ((1, 1000), (4, 4096))],
)
def test_resize_rule(size, resized):
    assert ResizeRule().size_for(size) == resized


@given(st.integers(1, 20_000), st.integers(1, 20_000))
def test_resizing_twice_changes_nothing(width, height):
    once = ResizeRule().size_for((width, height))
    assert ResizeRule().size_for(once) == once
