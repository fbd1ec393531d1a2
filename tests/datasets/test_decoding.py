import io
import itertools
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from anyway_jax import InputError
from anyway_jax.datasets.decoding import is_image_name, open_image
from anyway_jax.datasets.pictures import open_given
from anyway_jax.photos.embedding.images import content_key
from tests.datasets.samples import encode, load, write

SHADES = np.array([[0, 60, 120], [180, 220, 255], [30, 150, 90]], np.uint8)
GREY = np.kron(SHADES, np.ones((16, 16), np.uint8))
RGB = np.stack([GREY] * 3, axis=-1)


@pytest.fixture
def shown(tmp_path):
    """A file's pixels in a data set. Its format is told from its content, whatever its name."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def shown(content, side=48, name="a.png"):
        root = write(next(folders), {f"test/a/{name}": content})
        return load(root, "test", image_size=side).images[0]

    return shown


@pytest.fixture
def difference(shown):
    def difference(content, expected=RGB):
        return np.abs(shown(content, len(expected)).astype(int) - expected).max()

    return difference


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[(mode, "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[("RGB", kind) for kind in ("JPEG", "WEBP", "TIFF", "BMP", "GIF", "PPM")],
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
    ],
)
def test_colour_modes_and_formats_agree(difference, mode, kind):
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
def test_deep_images_are_scaled_not_clipped(difference, values, kind):
    assert difference(encode(values, kind)) == 0


RAMP = np.linspace(0, 1, 1024).reshape(32, 32)


def with_first(values, first):
    values.flat[0] = first
    return values


DEEP = {
    "10 bits": (RAMP * 1023).astype(np.uint16),
    "12 bits": (RAMP * 4095).astype(np.uint16),
    "14 bits": (RAMP * 16383).astype(np.uint16),
    "counts": (RAMP * 255).astype(np.uint16),
    "thermal": (RAMP * 900 + 29000).astype(np.uint16),
    "signed": (RAMP * 4095 - 1024).astype(np.int32),
    "decibels": (RAMP * 25 - 30).astype(np.float32),
    "a little over 1": (RAMP * 1.05).astype(np.float32),
    "tiny": (RAMP * 1e-6).astype(np.float32),
    "up to 40": (RAMP * 40).astype(np.float32),
    "a hole": with_first((RAMP * 25 - 30).astype(np.float32), np.nan),
    "no data": with_first((RAMP * 25 - 30).astype(np.float32), -3.4e38),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", DEEP)
def test_deep_images_keep_their_contrast(difference, form):
    assert difference(encode(DEEP[form], "TIFF"), RAMP[..., None] * 255) <= 1


def test_a_usual_range_keeps_the_brightness_and_a_hot_pixel_does_not_darken(difference):
    assert difference(encode(DEEP["12 bits"] // 2), RAMP[..., None] * 127.5) <= 1
    assert difference(encode((RAMP / 5).astype(np.float32), "TIFF"), RAMP[..., None] * 51) <= 1
    hot = encode(with_first(DEEP["12 bits"].copy(), 65535), "TIFF")
    assert difference(hot, with_first(RAMP.copy(), 1)[..., None] * 255) <= 1


def tiff(values):
    """A baseline TIFF in one strip, for the kinds that Pillow cannot write."""
    height, width, bands = values.shape
    kind = {"u": 1, "i": 2, "f": 3}[values.dtype.kind]
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 1 + (bands == 3)}
    tags |= {273: 8, 277: bands, 278: height, 279: values.nbytes, 339: kind}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return header + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "bands", "error"),
    [
        (-128, 127, "i1", 1, 1),
        (-900, 900, "<i2", 1, 1),
        (0, 4e9, "<u4", 1, 1),
        (0, 4095, "<u2", 3, 17),
    ],
)
def test_other_kinds_of_tiff_keep_their_contrast(difference, low, high, dtype, bands, error):
    values = np.rint(np.dstack([RAMP] * bands) * (high - low) + low).astype(dtype)
    assert difference(tiff(values), RAMP[..., None] * 255) <= error


def test_a_tiff_that_pillow_does_not_know_is_not_called_damaged(shown):
    with pytest.raises(InputError, match="TIFF with 64-bit values"):
        shown(tiff(RAMP[..., None]))


def test_a_12_bit_array_keeps_its_contrast():
    shown = np.asarray(open_given(DEEP["12 bits"], "", None))
    assert np.abs(shown - RAMP[..., None] * 255).max() <= 1


@pytest.mark.parametrize("floats", [RAMP, RAMP * 255, np.rint(RAMP * 255)])
def test_float_arrays_may_run_to_1_or_to_255(floats):
    assert np.abs(np.asarray(open_given(floats, "", None)) - RAMP[..., None] * 255).max() <= 0.5


@pytest.mark.parametrize("floats", [RAMP * 4 - 2, RAMP * 3, RAMP * 300, RAMP * np.nan])
def test_float_arrays_of_another_range_are_refused(floats):
    with pytest.raises(InputError, match="from 0 to 1, or from 0 to 255"):
        open_given(floats, "", None)


def test_further_pages_are_mentioned(difference, tmp_path, capsys):
    pages = encode(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    root = write(
        tmp_path / "set", {"test/a/stack.tif": pages, "test/a/single.tif": encode(GREY, "TIFF")}
    )
    assert difference(pages) == 0
    capsys.readouterr()
    for read in (
        lambda: load(root, "test"),
        lambda: [content_key(path, path.name) for path in root.rglob("*.tif")],
    ):
        read()
        said = capsys.readouterr().err
        assert "stack.tif" in said and "page" in said and "single.tif" not in said


def test_large_metadata_does_not_spoil_a_png(shown, difference):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "x" * 1_500_000, zip=True)
    for options in ({"icc_profile": bytes(1_500_000)}, {"pnginfo": text}):
        assert difference(encode(RGB, **options)) == 0
        with pytest.raises(InputError, match="damaged"):
            shown(encode(RGB, **options)[:-40])


def test_a_dark_16_bit_image_stays_dark(difference):
    assert difference(encode(GREY.astype(np.uint16)), 0 * RGB) <= 1


def test_transparent_pixels_are_white_whatever_lies_under_them(difference):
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
def test_exif_turns_are_undone_exactly_once(difference, orientation, kind):
    assert difference(turned(orientation, kind)) <= 12
    assert np.abs(np.int32(open_image(open_image(turned(orientation, kind)))) - RGB).max() <= 12


def test_a_pil_image_is_turned_and_left_unchanged(tmp_path):
    (tmp_path / "a.png").write_bytes(turned(6, "PNG"))
    with Image.open(tmp_path / "a.png") as given:
        assert np.array_equal(open_image(given), RGB)
        assert np.array_equal(given, STORED[6])
        assert given.getexif()[0x0112] == 6


def test_heic_is_read_upright(difference):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    heic = pillow_heif.from_pillow(Image.fromarray(STORED[6]))
    heic.save(file := io.BytesIO(), quality=-1, exif=exif.tobytes())
    assert difference(file.getvalue()) <= 3


def test_heic_without_the_extra_says_what_to_install(shown, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"a\.heic.*anyway-jax\[heic\]"):
        shown(b"\0\0\0\x18ftypheic" + bytes(40), name="a.heic")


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
@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((11_000, 11_000), "has more than 120 million pixels"),
        ((60_000, 60_000), "has more than 120 million pixels"),
        ((100_000_000, 1), "is 100,000,000 by 1 pixels, but a side may have at most 1,000,000"),
        ((1, 100_000_000), "is 1 by 100,000,000 pixels"),
    ],
)
def test_a_huge_image_is_refused_from_its_header(shown, size, message):
    small = encode(GREY)
    header = b"IHDR" + struct.pack(">II", *size) + small[24:29]
    content = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with pytest.raises(InputError, match=rf"big\.png {message}"):
        shown(content, name="big.png")


def test_min_side_shrinks_a_jpeg_no_further_than_asked():
    content = encode(Image.new("RGB", (800, 400)), "JPEG")
    assert open_image(content).size == (800, 400)
    assert open_image(content, min_side=90).size == (200, 100)


def test_which_names_are_images():
    images = ["a.jpg", "b/C.JPEG", "é 猫.Png", "a.b.tiff", "x.HEIC", "./a.webp", r"b\a.gif"]
    others = [".DS_Store", "._a.jpg", "__MACOSX/b/a.jpg", "Thumbs.db", "notes.txt", "jpg", ""]
    others += [".thumbnails/a.png", r"b\._a.jpg", "a.jpg.part"]
    assert list(filter(is_image_name, images + others)) == images
