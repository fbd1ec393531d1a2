"""Images as callers hold them: paths, PIL images and arrays."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from anyway_jax.datasets.decoding import has_further_pages, open_image
from anyway_jax.datasets.deep_images import value_range
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.boxes import Box
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.progress import notice

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


def as_images(images: Any) -> list[ImageLike]:
    """A list of images, from any collection of them, such as an array or a table's one column."""
    if _is_one_image(images) or not np.iterable(images):
        raise InputError(
            "X must be a list of paths, PIL images or arrays. Put a single image in a list."
        )
    if hasattr(images, "ndim"):
        images = np.asarray(images)
        if images.ndim == 2 and images.shape[1] == 1 and images.dtype.kind in "OU":
            images = images[:, 0]
    listed = [x if isinstance(x, str | os.PathLike | Image.Image) else _array(x) for x in images]
    if not listed:
        raise InputError("X holds no images. Give at least one.")
    return listed


def _is_one_image(images: Any) -> bool:
    """An array that ends in channels would otherwise pass for many grey images, 3 pixels wide."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    in_colour = len(shape) == 3 and shape[2] <= 4 < shape[1]
    return in_colour or isinstance(images, str | os.PathLike | Image.Image)


def _array(image: Any) -> np.ndarray:
    array = np.asarray(image)
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not shaped or not array.size or array.dtype.kind not in "buif":
        hint = " For embeddings, pass encoder=None." if array.ndim == 1 else ""
        raise InputError(
            "An image must be a path, a PIL image, or an array of shape [height, width] or "
            f"[height, width, channels], but one is {array.dtype} of shape {array.shape}.{hint}"
        )
    return array


def name_of(image: ImageLike, row: int) -> str:
    """What messages call an image."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"in row {row}"


def content_key(image: ImageLike, name: str) -> bytes:
    """A digest of the content. A file is not decoded for it, and its name plays no part."""
    if isinstance(image, str | os.PathLike):
        if has_further_pages(image):  # Said here, since a cached image is not decoded again.
            notice(f"{name} has several pages, of which only the first is used.")
        return file_key(Path(image), name)
    shown = _open(image, name, None)
    return hashlib.sha256(repr(shown.size).encode() + shown.tobytes()).digest()


def file_key(path: Path, name: str) -> bytes:
    """The SHA-256 of a file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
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
        return _open(image, name, min_side)
    whole = _open(image, name, None)
    return whole.crop(box.square(whole.size, name))


def _open(image: ImageLike, name: str, min_side: int | None) -> Image.Image:
    source = _from_array(image, name) if isinstance(image, np.ndarray) else image
    return open_image(source, name=name, min_side=min_side)


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    white = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    if not (array.min() >= 0 and array.max() <= white + 1e-3):
        raise InputError(
            f"The image {name} has values from {array.min():.3g} to {array.max():.3g}. Give "
            "floats from 0 to 1, or integers from 0 to 255; the encoder normalises them itself."
        )
    if array.dtype != np.uint8:
        is_deep = array.dtype == np.uint16 and array.max() > 255
        black, top = value_range(array) if is_deep else (0, white)
        array = np.rint((array.clip(black, top) - black) * (255 / (top - black))).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
