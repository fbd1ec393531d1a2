"""Changes to an episode's images: crops, flips, warps and mixup."""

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
    """
    if images.ndim != 4:
        raise InputError(f"Warps need [n, height, width, channels], not {images.shape}.")
    half = (jnp.array(images.shape[1:3], jnp.float32)[:, None, None] - 1) / 2
    grid = jnp.indices(images.shape[1:3], jnp.float32)
    places = jnp.concatenate([(grid - half) / jnp.maximum(half, 1), jnp.ones_like(grid[:1])])
    changes = jax.random.uniform(key, (len(images), 2, 3), minval=-strength, maxval=strength)

    def read(image: Array, change: Array) -> Array:
        sources = list(grid + half * jnp.tensordot(change, places, 1))
        return jax.vmap(lambda plane: map_coordinates(plane, sources, 1, "nearest"), 2, 2)(image)

    return jax.vmap(read)(images, changes)


def augment(key: PRNGKeyArray, episode: Episode, shape: EpisodeShape) -> Episode:
    """Crops, flips and warps every image of an episode independently."""
    keys = iter(jax.random.split(key, 3))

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
