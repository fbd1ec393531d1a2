"""From a picture, as a reader finds it or a caller holds it, to the pixels that a network sees."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from anyway_jax.datasets.decoding import open_image, value_range
from anyway_jax.errors import InputError

MOST_NORMALISED = 8
"""No pixel lies so many deviations above the mean of a data set's pixels."""

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Box = tuple[int, int, int, int]


class Picture(NamedTuple):
    """An image as a reader finds it.

    Attributes:
        name: What messages call it.
        source: A file's path, a file's content, or uint8 pixels.
        box: The part to keep, as (left, top, right, bottom), or None for all.
    """

    name: str
    source: Path | bytes | np.ndarray
    box: Box | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a data set's pictures are prepared.

    Attributes:
        size: The side of the square result.
        channels: 1 for grey, 3 for RGB.
        invert: Whether black and white change places.
        zoom: None squashes the whole frame to the square. A number scales the short side to that
            multiple of `size`, and keeps the centre.
        turns: 4 makes a class of each quarter turn of each class; 1 does not.
    """

    size: int
    channels: int
    invert: bool = False
    zoom: float | None = None
    turns: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels

    @property
    def least_side(self) -> int:
        """What to decode at least. Four times the target leaves resizing its detail."""
        return round(4 * self.size * (self.zoom or 1))


def prepare(picture: Picture, recipe: Recipe) -> UInt8[np.ndarray, "turns size size channels"]:
    """Decodes, crops and resizes (bicubic, with antialiasing) one picture."""
    image = _decode(picture, recipe)
    if picture.box is not None:
        image = _crop(image, picture.box, picture.name)
    if recipe.channels == 1:
        image = image.convert("L")
    image = _square(image, recipe)
    if recipe.invert:
        image = ImageOps.invert(image)
    pixels = np.asarray(image).reshape(recipe.shape)
    if recipe.turns == 1:
        return pixels[None]
    return np.stack([np.rot90(pixels, turn) for turn in range(recipe.turns)])


def _decode(picture: Picture, recipe: Recipe) -> Image.Image:
    if isinstance(picture.source, np.ndarray):
        return open_image(Image.fromarray(picture.source), name=picture.name)
    min_side = None if picture.box else recipe.least_side  # A box is in full-size pixels.
    return open_image(picture.source, name=picture.name, min_side=min_side)


def _crop(image: Image.Image, box: Box, name: str) -> Image.Image:
    left, top, right, bottom = box
    right, bottom = min(right, image.width), min(bottom, image.height)
    if left >= right or top >= bottom:
        raise InputError(f"The image {name} is too small for its box {box}. Was it resized?")
    return image.crop((left, top, right, bottom))


def _square(image: Image.Image, recipe: Recipe) -> Image.Image:
    box = None
    if recipe.zoom is not None:
        side = min(image.size) / recipe.zoom
        left, top = (image.width - side) / 2, (image.height - side) / 2
        box = (left, top, left + side, top + side)
    return image.resize((recipe.size, recipe.size), Image.Resampling.BICUBIC, box)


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


def runs_to_255(floats: Any, axes: tuple[int, ...] | None = None) -> Any:
    """The one rule for whether float pixels have their white at 255 or at 1. It works under `jit`.

    It is 255 if they are whole numbers and one is above 1, or if any is beyond those of a
    normalised image. Each image along `axes` is judged alone, and keeps its dimensions.
    """
    whole = (floats == floats.round()).all(axes, keepdims=True)
    return ((floats > MOST_NORMALISED) | (whole & (floats > 1))).any(axes, keepdims=True)


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    white = 65535 if array.dtype == np.uint16 else 255
    if array.dtype.kind == "b" or (array.dtype.kind == "f" and not runs_to_255(array)):
        white = 1
    if not (array.min() >= 0 and array.max() <= white + 1e-3):
        raise InputError(
            f"The image {name} has values from {array.min():.3g} to {array.max():.3g}. Give "
            "them from 0 to 1, or from 0 to 255; the encoder normalises them itself."
        )
    if array.dtype != np.uint8:
        is_deep = array.dtype == np.uint16 and array.max() > 255
        black, top = value_range(array) if is_deep else (0, white)
        array = np.rint((array.clip(black, top) - black) * (255 / (top - black))).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
