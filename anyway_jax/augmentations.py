"""Random changes to images, as parts that compose.

An augmentation is a function `(key, images) -> images` on floats in [0, 1] of the shape
[n, height, width, colours]. It runs inside the compiled update, and changes each image on its own.
Equal settings give the same function, so naming a part twice compiles nothing twice.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray

from anyway_jax.errors import InputError, require_at_least

__all__ = [
    "Augmentation",
    "chain",
    "colour_jitter",
    "flip",
    "resize",
    "resized_crop",
    "shift",
    "warp",
]

Augmentation = Callable[[PRNGKeyArray, Array], Array]
"""`(key, images) -> images`."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@functools.cache
def chain(*parts: Augmentation) -> Augmentation:
    """Applies the parts in turn, each with a key of its own.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import chain, resize
        >>> augment = chain(resize(4), lambda key, images: 1 - images)
        >>> changed = jax.jit(augment)(jax.random.key(0), np.zeros((16, 8, 8, 3)))
        >>> changed.shape, float(changed.min())
        ((16, 4, 4, 3), 1.0)
    """

    def apply(key: PRNGKeyArray, images: Array) -> Array:
        for index, part in enumerate(parts):
            changed = part(jax.random.fold_in(key, index), images)
            if np.ndim(changed) != images.ndim or len(changed) != len(images):
                raise InputError(
                    f"An augmentation must return as many images as it gets, but "
                    f"{getattr(part, '__name__', part)} turns {images.shape} into "
                    f"{np.shape(changed)}."
                )
            images = changed
        return images

    return apply


@functools.cache
def shift(pixels: int) -> Augmentation:
    """Moves each image by up to this many pixels along both axes, reflecting at the edges.

    Examples:
        A dot in row 4 ends up in rows 3 to 5:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import shift
        >>> dots = np.zeros((16, 8, 8, 1))
        >>> dots[:, 4, 4] = 1
        >>> changed = jax.jit(shift(1))(jax.random.key(0), dots)
        >>> sorted(set(np.argwhere(changed)[:, 1].tolist()))
        [3, 4, 5]
    """
    require_at_least(0, pixels=pixels)

    def apply(key: PRNGKeyArray, images: Array) -> Array:
        margins = ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0))
        padded, size = jnp.pad(images, margins, mode="reflect"), images.shape[1:]
        corners = jax.random.randint(key, (len(images), 2), 0, 2 * pixels + 1)
        return jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), size))(
            padded, corners
        )

    return _on_images("Crops", apply)


@functools.cache
def flip() -> Augmentation:
    """Mirrors half of the images from left to right.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import flip
        >>> images = np.tile([0.0, 1.0], 16).reshape(16, 1, 2, 1)  # Black, then white.
        >>> changed = jax.jit(flip())(jax.random.key(0), images)
        >>> np.unique(changed.reshape(16, 2), axis=0).tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """

    def apply(key: PRNGKeyArray, images: Array) -> Array:
        mirrored = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
        return jnp.where(mirrored, images[:, :, ::-1], images)

    return _on_images("Flips", apply)


@functools.cache
def resized_crop(min_area: float, size: int | None = None) -> Augmentation:
    """Cuts a random rectangle out of each image, and resizes it bicubically.

    Its share of the area is uniform from `min_area` to 1. Its aspect is log-uniform from 3/4 to
    4/3 of the image's, and a side that would stick out is cut to the image's.

    Args:
        min_area: The smallest share.
        size: The side of the result. By default, it has the image's own shape.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import resized_crop
        >>> jax.jit(resized_crop(0.5, size=4))(jax.random.key(0), np.ones((16, 8, 8, 3))).shape
        (16, 4, 4, 3)
    """
    if not 0 < min_area <= 1:
        raise InputError(f"A resized crop's smallest area must lie in (0, 1], but is {min_area}.")
    require_at_least(1, size=1 if size is None else size)

    def apply(key: PRNGKeyArray, images: Array) -> Array:
        area, aspect, *places = jax.random.uniform(key, (4, len(images)))
        area = min_area + (1 - min_area) * area
        aspect = jnp.exp((2 * aspect - 1) * math.log(4 / 3))
        extents = jnp.minimum(jnp.sqrt(jnp.stack([area / aspect, area * aspect])), 1)
        return _resample(images, jnp.stack(places) * (1 - extents), extents, size)

    return _on_images("Resized crops", apply)


@functools.cache
def resize(size: int) -> Augmentation:
    """Brings each whole image to `size` by `size` pixels, bicubically.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import resize
        >>> jax.jit(resize(4))(jax.random.key(0), np.ones((16, 8, 6, 3))).shape
        (16, 4, 4, 3)
    """
    require_at_least(1, size=size)

    def apply(key: PRNGKeyArray, images: Array) -> Array:
        whole = jnp.ones((2, len(images)))
        return _resample(images, 0 * whole, whole, size)

    return _on_images("Other sizes", apply)


@functools.cache
def colour_jitter(strength: float) -> Augmentation:
    """Scales each image's saturation, contrast and brightness by factors within 1 ± `strength`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import colour_jitter
        >>> grey = np.full((16, 8, 8, 3), 0.5)
        >>> changed = np.asarray(jax.jit(colour_jitter(0.2))(jax.random.key(0), grey))
        >>> bool(0.4 <= changed.min() < 0.5 < changed.max() <= 0.6)
        True
    """
    if not 0 <= strength <= 1:
        raise InputError(f"The strength of colour jitter must lie in [0, 1], but is {strength}.")

    def apply(key: PRNGKeyArray, images: Array) -> Array:
        saturation, contrast, brightness = jax.random.uniform(
            key, (3, len(images), 1, 1, 1), minval=1 - strength, maxval=1 + strength
        )
        colours = images.shape[-1]
        weights = _LUMA if colours == 3 else np.full(colours, 1 / colours, np.float32)
        grey = sum(weight * images[..., at, None] for at, weight in enumerate(weights))
        mean = jnp.mean(grey, (1, 2), keepdims=True)
        images = grey + saturation * (images - grey)
        return jnp.clip(brightness * (mean + contrast * (images - mean)), 0, 1)

    return _on_images("Colour changes", apply)


@functools.cache
def warp(strength: float) -> Augmentation:
    """Gives each image its own small rotation, scale, shear and shift.

    With the centre at 0 and the edges at ±1, the pixel at x is read from (I + A)x + b. Each entry
    of A and b is uniform within ±`strength`. Reading is bilinear, and repeats the edges.
    It would blur, and test images are sharp, so the image is sharpened to match beforehand.

    Examples:
        Sixteen copies of a diagonal line become sixteen different images:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax.augmentations import warp
        >>> lines = np.tile(np.eye(8)[:, :, None], (16, 1, 1, 1))
        >>> changed = jax.jit(warp(0.1))(jax.random.key(0), lines)
        >>> np.unique(changed, axis=0).shape
        (16, 8, 8, 1)
    """
    if not 0 <= strength < 0.5:
        raise InputError(
            f"warp must be at least 0 and below 0.5, where images can fold, but is {strength}."
        )
    return _on_images("Warps", functools.partial(_warp, strength=strength))


def _on_images(what: str, apply: Augmentation) -> Augmentation:
    @jax.jit
    def checked(key: PRNGKeyArray, images: Array) -> Array:
        if images.ndim != 4 or not jnp.issubdtype(images.dtype, jnp.floating):
            raise InputError(
                f"{what} need [n, height, width, channels] of floats in [0, 1], "
                f"not {images.dtype} {images.shape}."
            )
        return apply(key, images)

    return checked


def _resample(
    images: Array, starts: Float[Array, "2 n"], extents: Float[Array, "2 n"], size: int | None
) -> Array:
    """A window of each image, given as shares of its sides, by one matrix product for each axis."""
    n, height, width, colours = images.shape
    rows = _cubic_weights(starts[0], extents[0], height, size or height)
    columns = _cubic_weights(starts[1], extents[1], width, size or width)
    cut = (rows @ images.reshape(n, height, width * colours)).reshape(
        *rows.shape[:2], width, colours
    )
    return jnp.clip(jnp.einsum("nwv,nhvc->nhwc", columns, cut), 0, 1)


def _cubic_weights(start: Array, extent: Array, old: int, new: int) -> Float[Array, "n new old"]:
    """Keys's kernel, widened where the image shrinks, so that fine patterns do not alias."""
    step = (extent * old / new)[:, None, None]
    centres = start[:, None, None] * old + step * (np.arange(new)[None, :, None] + 0.5) - 0.5
    far = jnp.abs(centres - np.arange(old)[None, None]) / jnp.maximum(step, 1)
    inner, outer = (1.5 * far - 2.5) * far**2 + 1, ((2.5 - 0.5 * far) * far - 4) * far + 2
    weights = jnp.where(far < 1, inner, jnp.where(far < 2, outer, 0))
    return weights / weights.sum(-1, keepdims=True)


def _warp(key: PRNGKeyArray, images: Array, strength: float) -> Array:
    half = (jnp.array(images.shape[1:3], jnp.float32)[:, None, None] - 1) / 2
    grid = jnp.indices(images.shape[1:3], jnp.float32)
    places = jnp.concatenate([(grid - half) / jnp.maximum(half, 1), jnp.ones_like(grid[:1])])
    changes = jax.random.uniform(key, (len(images), 2, 3), minval=-strength, maxval=strength)

    def read(image: Array, change: Array) -> Array:
        sources = grid + half * jnp.tensordot(change, places, 1)
        # Reading at the fraction f between two pixels blurs with the variance f(1 - f).
        blur = jnp.mean(sources % 1 * (1 - sources % 1))

        def read_plane(plane: Array) -> Array:
            moved = map_coordinates(_sharpen(plane, blur), list(sources), 1, "nearest")
            return jnp.clip(moved, plane.min(), plane.max())

        return jax.vmap(read_plane, 2, 2)(image)

    return jax.vmap(read)(images, changes)


def _sharpen(plane: Float[Array, "height width"], amount: Array) -> Float[Array, "height width"]:
    """Subtracts `amount` times the second difference, along one axis and then the other."""
    padded = jnp.pad(plane, 1, mode="edge")
    rows = padded[1:-1] - amount * jnp.diff(padded, 2, axis=0)
    return rows[:, 1:-1] - amount * jnp.diff(rows, 2, axis=1)
