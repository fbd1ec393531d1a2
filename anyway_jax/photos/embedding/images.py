"""What the sorter takes from an image: a key to its content, and its encoder's pixels."""

import hashlib
import os
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from anyway_jax.checksums import file_sha256
from anyway_jax.datasets.decoding import has_further_pages
from anyway_jax.datasets.given_images import ImageLike, open_given
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.boxes import Box
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.progress import notice


def content_key(image: ImageLike, name: str) -> bytes:
    """A digest of the content. A file is not decoded for it, and its name plays no part."""
    if isinstance(image, str | os.PathLike):
        if has_further_pages(image):  # Said here, since a cached image is not decoded again.
            notice(f"{name} has several pages, of which only the first is used.")
        return file_key(Path(image), name)
    shown = open_given(image, name, None)
    return hashlib.sha256(repr(shown.size).encode() + shown.tobytes()).digest()


def file_key(path: Path, name: str) -> bytes:
    """The SHA-256 of a file."""
    try:
        return file_sha256(path)
    except (OSError, ValueError) as error:  # The latter for a name that no file can have.
        reason = str(getattr(error, "strerror", None) or error).lower()
        raise InputError(f"Cannot read the image {name}: {reason}.") from error


def pixels_of(
    image: ImageLike, name: str, encoder: Encoder, box: Box | None = None
) -> UInt8[np.ndarray, "tiles height width channels"]:
    """The whole frame, squeezed to the encoder's shape: a crop would lose a subject at the edge.

    With several tiles, each overlaps its neighbours by half.
    """
    (height, width, channels), count = encoder.input_shape, encoder.tiles
    shown = open_subject(image, name, (count + 1) * max(height, width), box)
    shown = shown.convert("L" if channels == 1 else "RGB")
    xs, ys = (np.linspace(0, side, count + 2).tolist() for side in shown.size)
    corners = [(xs[i], ys[j], xs[i + 2], ys[j + 2]) for j in range(count) for i in range(count)]
    tiles = [shown.resize((width, height), Image.Resampling.BICUBIC, part) for part in corners]
    pixels = np.stack([np.asarray(tile) for tile in tiles]).reshape(-1, *encoder.input_shape)
    return 255 - pixels if encoder.invert else pixels


def open_subject(image: ImageLike, name: str, min_side: int, box: Box | None) -> Image.Image:
    """The photo, at no less than that size if it has it, or else the square around its box."""
    if box is None:
        return open_given(image, name, min_side)
    whole = open_given(image, name, None)
    return whole.crop(box.square(whole.size, name))
