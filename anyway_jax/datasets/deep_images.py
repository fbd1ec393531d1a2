"""From 12-bit, 16-bit, signed and floating-point images to 8 bits, with their contrast.

Such files seldom say which value is white, so it is told from the values. Where they fit a usual
range, that range is kept, and with it the differences in brightness between images.
"""

import numpy as np
from PIL import Image

_INTEGER_WHITES = (255, 1023, 4095, 16383, 65535)
_BITS_PER_SAMPLE, _SAMPLE_FORMAT = 258, 339
_UNSIGNED, _SIGNED = 1, 2


def eight_bit(image: Image.Image, stored: Image.Image) -> Image.Image:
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
