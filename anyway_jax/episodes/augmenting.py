"""Changes to an episode's images: crops, flips and mixup."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from anyway_jax.episodes.episode import Episode, map_examples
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


def augment(key: PRNGKeyArray, episode: Episode, *, crop: int, flip: bool) -> Episode:
    """Crops and flips every image of an episode independently."""
    keys = iter(jax.random.split(key, 3))
    return map_examples(lambda x: crop_and_flip(next(keys), x, crop=crop, flip=flip), episode)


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
