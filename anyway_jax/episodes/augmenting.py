"""Changes to an episode's images: crops, flips, warps, mirrors and mixup."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray

from anyway_jax.episodes.episode import Episode, map_examples
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError


def crop_and_flip(
    key: PRNGKeyArray, images: Float[Array, "n height width channels"], *, crop: int, flip: bool
) -> Float[Array, "n height width channels"]:
    """Shifts each image by up to `crop` pixels, reflecting at the edges, and mirrors half."""
    if images.ndim != 4:
        raise InputError(f"Crops and flips need [n, height, width, channels], not {images.shape}.")
    crop_key, flip_key = jax.random.split(key)
    if crop:
        size = images.shape[1:]
        padded = jnp.pad(images, ((0, 0), (crop, crop), (crop, crop), (0, 0)), mode="reflect")
        corners = jax.random.randint(crop_key, (len(images), 2), 0, 2 * crop + 1)
        images = jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), size))(
            padded, corners
        )
    if flip:
        mirrored = jax.random.bernoulli(flip_key, shape=(len(images), 1, 1, 1))
        images = jnp.where(mirrored, images[:, :, ::-1], images)
    return images


def warp(
    key: PRNGKeyArray, images: Float[Array, "n height width channels"], strength: float
) -> Float[Array, "n height width channels"]:
    """Gives each image its own small rotation, scale, shear and shift.

    With the centre at 0 and the edges at ±1, the pixel at x is read from (I + A)x + b. Each entry
    of A and b is uniform within ±`strength`. Reading is bilinear, and repeats the edges.
    It would blur, and test images are sharp, so the image is sharpened to match beforehand.
    """
    if images.ndim != 4:
        raise InputError(f"Warps need [n, height, width, channels], not {images.shape}.")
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


def mirror(key: PRNGKeyArray, episode: Episode) -> Episode:
    """Mirrors all of an episode's images, half of the time.

    The mirror image of a class is no class of the data set, so its id is -1.
    """
    if episode.queries.ndim != 4:
        raise InputError(f"Mirrors need [n, height, width, channels], not {episode.queries.shape}.")
    mirrored = jax.random.bernoulli(key)
    return replace(
        map_examples(lambda images: jnp.where(mirrored, images[:, :, ::-1], images), episode),
        class_ids=jnp.where(mirrored, -1, episode.class_ids),
        partner_ids=jnp.where(mirrored, -1, episode.partner_ids),
    )


def augment(key: PRNGKeyArray, episode: Episode, shape: EpisodeShape) -> Episode:
    """Mirrors an episode as a whole, and crops, flips and warps each image on its own."""
    keys = iter(jax.random.split(key, 3))
    if shape.mirror:
        episode = mirror(jax.random.fold_in(key, 3), episode)

    def change(images: Array) -> Array:
        own = next(keys)
        if shape.crop or shape.flip:
            images = crop_and_flip(own, images, crop=shape.crop, flip=shape.flip)
        return warp(jax.random.fold_in(own, 2), images, shape.warp) if shape.warp else images

    return map_examples(change, episode)


def mix(episode: Episode, partner: Episode, ratio: Float[Array, ""]) -> Episode:
    """Mixup across tasks: label i becomes the blend of both episodes' class i.

    Numeric labels stay hard. The two class ids and the ratio are the soft semantic target.
    """

    def blend(ours: Array, theirs: Array) -> Array:
        return ratio * ours + (1 - ratio) * theirs

    support = replace(
        episode.support,
        examples=blend(episode.support.examples, partner.support.examples),
        unlabelled=blend(episode.support.unlabelled, partner.support.unlabelled),
    )
    return replace(
        episode,
        support=support,
        queries=blend(episode.queries, partner.queries),
        partner_ids=partner.class_ids,
        mix_ratio=ratio,
    )
