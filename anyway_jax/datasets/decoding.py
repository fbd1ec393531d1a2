"""The project's one image decoder, and the rule for which files are images.

Files of more than 8 bits seldom say which value is white, so each is scaled by its own values.
White is the top of the smallest usual range that holds them: 1, or that of 8, 10, 12, 14 or 16
bits, which keeps the differences in brightness between images. Values that are negative, or span
under a sixteenth of that range, are stretched from the least to the greatest. NaN and a far-off
mark such as -9999 become black. Colour TIFFs of 16 bits keep only their upper 8.
"""

import functools
import io
import os
from pathlib import PurePath
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from anyway_jax.errors import InputError, require_extra

MAX_PIXELS = 120_000_000
"""Larger images are refused from their header. A 108-megapixel phone photo still fits."""

MAX_SIDE = 1_000_000
"""Nor may a side be longer, since resizing takes memory in proportion to it."""

IMAGE_ENDINGS = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .heic .heif .avif .pgm .ppm".split()  # noqa: SIM905
)
# Named, because Pillow would otherwise hand a mislabelled PostScript file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_MARK = b"\x89PNG\r\n\x1a\n"
_SYSTEM_NAMES = frozenset(
    (
        *("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
        *("__pycache__", "lost+found", "network trash folder", "temporary items"),
        # What network drives keep of deleted files, earlier versions and previews.
        *("#recycle", "@recycle", "#snapshot", "~snapshot", "@recently-snapshot", "@sharesnap"),
        *("@eadir", "@__thumb", "@transcode"),
    )
)
_INTEGER_WHITES = (255, 1023, 4095, 16383, 65535)
_BITS_PER_SAMPLE, _SAMPLE_FORMAT = 258, 339
_UNSIGNED, _SIGNED = 1, 2

Source = str | os.PathLike[str] | bytes


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or was left by an operating system."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _SYSTEM_NAMES


def is_image_name(path: str | PurePath) -> bool:
    """Whether a file counts as an image: by its ending, in any case, and never if it is clutter.

    Every folder in `path` is judged too, so give it relative to the folder being searched.
    """
    parts = str(path).replace("\\", "/").split("/")
    ending = parts[-1][parts[-1].rfind(".") :].lower()
    return ending in IMAGE_ENDINGS and not any(map(is_clutter, parts))


def open_image(
    source: Source | Image.Image,
    *,
    name: str | None = None,
    min_side: int | None = None,
) -> Image.Image:
    """Decodes an image as a viewer shows it: upright, 8-bit RGB, and white where transparent.

    The format is told from the content. An animation or a TIFF gives its first frame.

    Args:
        source: A file's path, its content, or a PIL image, which is left unchanged.
        name: What messages call the image; by default, its path.
        min_side: Lets a large JPEG be decoded at a half, a quarter or an eighth of its size,
            which is much faster, so long as both sides keep at least this many pixels.

    Raises:
        InputError: The image is missing, broken, or beyond `MAX_PIXELS` or `MAX_SIDE`.
    """
    if name is None:
        name = "in memory" if isinstance(source, bytes | Image.Image) else os.fspath(source)
    try:
        if isinstance(source, Image.Image):
            _require_small_enough(source.size, name)
            return _as_shown(source)
        with _opened(source) as file:
            return _decode(file, name, min_side)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
        raise InputError(f"Cannot read the image {name}: {_reason(error)}.") from error


def has_further_pages(source: Source) -> bool:
    """Whether this is a TIFF of which `open_image` shows only a part. It reads the header alone."""
    try:
        with _opened(source) as file:
            return _head(file).startswith(_TIFF_MARKS) and TiffImageFile(file).is_animated
    except Exception:  # Decoding reports it.
        return False


def _opened(source: Source) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: PTH123


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(32)
    file.seek(0)
    return head


def _decode(file: BinaryIO, name: str, min_side: int | None) -> Image.Image:
    try:
        return _as_shown(_read(file, name, min_side))
    except UnidentifiedImageError as error:
        if not _head(file).startswith(_TIFF_MARKS):
            raise
        raise InputError(
            f"Cannot read the image {name}: it is cut short, or is a TIFF with 64-bit values or "
            "with several bands that are not colours. Save it as grey or RGB, in at most 32 bits."
        ) from error
    except InputError:
        raise
    except ValueError:
        # Pillow's limit on a PNG's metadata can only be raised for the whole process.
        if not _head(file).startswith(_PNG_MARK):
            raise
    return _as_shown(_read(_without_metadata(file), name, min_side))


def _without_metadata(png: BinaryIO) -> BinaryIO:
    """A PNG without its colour profile and texts. A chunk is a length, a kind, data and a sum."""
    png.seek(0)
    kept = [png.read(len(_PNG_MARK))]
    while header := png.read(8):
        body = png.read(int.from_bytes(header[:4]) + 4)
        if header[4:] not in (b"iCCP", b"tEXt", b"zTXt", b"iTXt"):
            kept += [header, body]
        if header[4:] == b"IEND":
            break
    return io.BytesIO(b"".join(kept))


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, damaged or not an image"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"it is damaged ({str(error).strip() or type(error).__name__})"


def _too_large(name: str) -> InputError:
    return InputError(
        f"The image {name} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down."
    )


def _require_small_enough(size: tuple[int, int], name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_large(name)
    if max(size) > MAX_SIDE:
        raise InputError(
            f"The image {name} is {size[0]:,} by {size[1]:,} pixels, but a side may have at most "
            f"{MAX_SIDE:,}. Scale it down."
        )


@functools.cache
def _available_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _read(file: BinaryIO, name: str, min_side: int | None) -> Image.Image:
    header = _head(file)
    if header[4:8] == b"ftyp" and header[8:12] in _HEIC_BRANDS and b"avif" not in header:
        return _read_heic(file, name)
    image = Image.open(file, formats=_available_formats())
    _require_small_enough(image.size, name)
    if min_side is not None:
        image.draft(None, (min_side, min_side))
    return image


def _read_heic(file: BinaryIO, name: str) -> Image.Image:
    # Called directly: registering the plugin would change Pillow for the whole process.
    require_extra("heic", "pillow_heif", f"Reading the HEIC image {name}")
    import pillow_heif

    heic = pillow_heif.open_heif(file)
    _require_small_enough(heic.size, name)
    return heic.to_pillow()


def _as_shown(image: Image.Image) -> Image.Image:
    image.load()
    image = _eight_bit(_upright(image), image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image) -> Image.Image:
    """A copy, turned as its EXIF tag says, and without metadata that could turn it again."""
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
    try:
        orientation = image.getexif().get(0x0112, 1)
    except Exception:  # Damaged metadata does not spoil the pixels.
        return bare
    if orientation != 1:
        # Only this tag is carried over, since Pillow fails to write some cameras' other tags.
        bare.getexif()[0x0112] = orientation
        ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _eight_bit(image: Image.Image, stored: Image.Image) -> Image.Image:
    """`image` itself if it is an ordinary one. `stored` is the file's, which has the TIFF tags."""
    tags = getattr(stored, "tag_v2", {})
    bits, kind = np.max(tags.get(_BITS_PER_SAMPLE, 0)), np.max(tags.get(_SAMPLE_FORMAT, _UNSIGNED))
    if image.mode == "RGB" and bits == 16:
        return _brightened(image)
    if image.mode == "L" and kind == _SIGNED:
        values = np.asarray(image).view(np.int8)
    elif image.mode == "I" and bits == 32 and kind == _UNSIGNED:
        values = np.asarray(image).view(np.uint32)
    elif image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
    else:
        return image
    # TIFF is also a container for counts. In other formats, so little light is a dark frame.
    is_dark = image.mode.startswith("I;16") and not tags and values.max() <= 255
    return Image.fromarray(_scaled(values, *((0, 65535) if is_dark else value_range(values))))


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and for white."""
    valid = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not valid.size:
        return 0, 1
    low, high = _extremes(valid)
    if low == high:
        whites = (65535,) if values.dtype.itemsize == 2 else (1, 255, 65535)
        return 0, next((white for white in whites if high <= white), high)
    if high <= 1.5:  # Filters overshoot 1 a little.
        white = max(high, 1)
    else:
        white = next((white for white in _INTEGER_WHITES if high <= white), high)
    fits = low > -white / 16 and high - low >= white / 16 and (high <= 1.5 or high >= 64)
    return (0, white) if fits else (low, high)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest, but for a mark of missing data, such as -9999, or a hot pixel."""
    low, high = values.min(), values.max()
    inner = values[(values > low) & (values < high)]
    if not inner.size or inner.min() == inner.max():
        return float(low), float(high)
    least, greatest = float(inner.min()), float(inner.max())
    span = greatest - least
    return (
        least if low < 0 and least - float(low) > 2 * span else float(low),
        greatest if float(high) - greatest > 8 * span else float(high),
    )


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    shown = np.nan_to_num(values.astype(np.float32), nan=black).clip(black, white)
    factor = 255 / (white - black)
    return np.rint(shown * factor - black * factor).clip(0, 255).astype(np.uint8)


def _brightened(image: Image.Image) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, which 10 to 14 bits of data barely reach."""
    high = np.asarray(image).max()
    white = next((white for white in (3, 15, 63) if high <= white), 255)
    return image.point(lambda value: min(value * 255 // white, 255))
