"""Images as callers hold them: paths, PIL images and arrays."""

import os
from typing import Any

import numpy as np
from PIL import Image

from anyway_jax.datasets.decoding import open_image
from anyway_jax.datasets.deep_images import value_range
from anyway_jax.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


def as_images(images: Any) -> list[ImageLike]:
    """A list of images, from any collection of them, such as an array or a table's one column."""
    if _is_one_image(images) or not np.iterable(images):
        raise InputError(
            "Give a list of paths, PIL images or arrays. Put a single image in a list."
        )
    if hasattr(images, "ndim"):
        images = np.asarray(images)
        if images.ndim == 2 and images.shape[1] == 1 and images.dtype.kind in "OU":
            images = images[:, 0]
    listed = [x if isinstance(x, str | os.PathLike | Image.Image) else _array(x) for x in images]
    if not listed:
        raise InputError("There are no images. Give at least one.")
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


def open_given(image: ImageLike, name: str, min_side: int | None) -> Image.Image:
    """`open_image`, for an array too."""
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
