import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from anyway_jax.datasets.decoding import is_image_name, open_image
from anyway_jax.errors import InputError
from tests.datasets.samples import encode

GREY = np.kron(np.array([[0, 60, 120], [180, 220, 255]], np.uint8), np.ones((16, 16), np.uint8))
RGB = np.stack([GREY] * 3, axis=-1)


def difference(content, expected=RGB):
    image = open_image(content)
    assert image.mode == "RGB"
    return np.abs(np.asarray(image).astype(int) - expected).max()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[(mode, "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[("RGB", kind) for kind in ("JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM")],
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
    ],
)
def test_colour_modes_and_formats_agree(mode, kind):
    options = {"quality": 100} if kind in ("JPEG", "WEBP") else {}
    assert difference(encode(Image.fromarray(GREY).convert(mode), kind, **options)) <= 2


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (GREY.astype(np.uint16) * 257, "PNG"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.int32) * 257, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_deep_images_are_scaled_not_clipped(values, kind):
    assert difference(encode(values, kind)) == 0


def test_a_dark_16_bit_image_stays_dark():
    assert difference(encode(GREY.astype(np.uint16)), 0) <= 1


def test_transparent_pixels_are_white_whatever_lies_under_them():
    hidden = np.dstack([np.where(RGB == 255, 9, RGB), np.where(GREY == 255, 0, 255)])
    assert difference(encode(hidden.astype(np.uint8))) == 0
    keyed = Image.fromarray(np.where(GREY == 255, 9, GREY).astype(np.uint8)).convert("P")
    assert difference(encode(keyed, transparency=9)) == 0


STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def turned(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(STORED[orientation], kind, exif=exif)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_turns_are_undone_exactly_once(orientation, kind):
    assert difference(turned(orientation, kind)) <= 12
    assert difference(open_image(turned(orientation, kind))) <= 12


def test_a_pil_image_is_turned_and_left_unchanged(tmp_path):
    (tmp_path / "a.png").write_bytes(turned(6, "PNG"))
    with Image.open(tmp_path / "a.png") as given:
        assert difference(given) == 0
        assert np.array_equal(given, STORED[6])
        assert given.getexif()[0x0112] == 6


def test_heic_is_read_upright():
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    heic = pillow_heif.from_pillow(Image.fromarray(STORED[6]))
    heic.save(file := io.BytesIO(), quality=-1, exif=exif.tobytes())
    assert difference(file.getvalue()) <= 3


def test_heic_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a\.heic.*anyway-jax\[heic\]"):
        open_image(b"\0\0\0\x18ftypheic" + bytes(40), name="a.heic")


@pytest.mark.parametrize(
    "content",
    [None, b"", b"<html>", encode(RGB, "JPEG")[:-60], encode(RGB)[:70], b"%!PS-Adobe-3.0 EPSF-3.0"],
)
def test_a_broken_or_missing_file_is_reported_by_path(tmp_path, content):
    path = tmp_path / "holiday.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError) as refusal:
        open_image(path)
    assert str(path) in str(refusal.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    small = encode(GREY)
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    content = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with pytest.raises(InputError, match=r"big\.png has more than 120 million pixels"):
        open_image(content, name="big.png")


def test_min_side_shrinks_a_jpeg_no_further_than_asked():
    content = encode(Image.new("RGB", (800, 400)), "JPEG")
    assert open_image(content).size == (800, 400)
    assert open_image(content, min_side=90).size == (200, 100)


def test_which_names_are_images():
    images = ["a.jpg", "b/C.JPEG", "é 猫.Png", "a.b.tiff", "x.HEIC", "./a.webp", r"b\a.gif"]
    others = [".DS_Store", "._a.jpg", "__MACOSX/b/a.jpg", "Thumbs.db", "notes.txt", "jpg", ""]
    others += [".thumbnails/a.png", r"b\._a.jpg", "a.jpg.part"]
    assert list(filter(is_image_name, images + others)) == images
