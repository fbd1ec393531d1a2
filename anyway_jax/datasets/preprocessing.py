"""From one stored picture to the pixels that a network sees."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from anyway_jax.datasets.decoding import open_image
from anyway_jax.errors import InputError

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
