import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.helpers import ROOT, crowd, write
from tfds_builders.common.errors import InputError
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


def save_deep_colour(path, values):
    """Pillow cannot write 16 bits a colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in values.astype(">u2"))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return write(path, b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_16_bit_file_with_a_hot_pixel(tmp_path, bits):
    values = np.asarray(PICTURE, np.uint16) << (bits - 8)
    values[0, 0] = 0xFFFF
    Image.fromarray(values[..., 0]).save(tmp_path / "grey.png")
    assert distance(read_image(tmp_path / "grey.png"), np.asarray(PICTURE)[..., :1]) < 0.1
    assert distance(read_image(save_deep_colour(tmp_path / "colour.png", values)), PICTURE) < 0.1


def test_awkward_pictures():
    folder = ROOT / "tests" / "cases" / "pictures"
    assert distance(read_image(folder / "12_bits_in_16.png"), read_image(folder / "16_bits_in_16.png")) < 0.5
    unmarked = (folder / "no_end_marker.jpg").read_bytes()
    assert distance(read_image(folder / "no_end_marker.jpg"), read_image(unmarked + b"\xff\xd9")) == 0
    with pytest.raises(InputError, match="damaged"):
        read_image(unmarked[:-20])


def test_an_exif_tag_of_the_wrong_type_does_no_harm(tmp_path):
    orientation, resolution_as_text = (
        struct.pack(">HHIHH", 0x112, 3, 1, 6, 0),
        struct.pack(">HHI", 0x11A, 2, 3) + b"72\0\0",
    )
    PICTURE.save(
        tmp_path / "a.jpg", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + orientation + resolution_as_text + bytes(4)
    )
    assert read_image(tmp_path / "a.jpg").size == (48, 64)


def test_heic_is_read_upright(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(tmp_path / "a.heic", quality=100, exif=exif.tobytes())
    assert distance(read_image(tmp_path / "a.heic"), PICTURE.rotate(-90, expand=True)) < 6


def test_bytes_and_binary_files(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    with (tmp_path / "a.png").open("rb") as file:
        for source in (file, (tmp_path / "a.png").read_bytes()):
            assert distance(read_image(source), PICTURE) == 0
