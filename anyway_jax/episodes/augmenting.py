"""Changing a whole episode: its images one by one, mirroring, and mixup."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from anyway_jax.episodes import augmentations
from anyway_jax.episodes.episode import Episode, map_examples
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError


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
    """Mirrors an episode as a whole, and then changes each image on its own."""
    keys = iter(jax.random.split(key, 3))
    if shape.mirror:
        episode = mirror(jax.random.fold_in(key, 3), episode)

    def change(images: Array) -> Array:
        own = next(keys)
        crop_key, flip_key = jax.random.split(own)
        if shape.crop:
            images = augmentations.shift(shape.crop)(crop_key, images)
        if shape.flip:
            images = augmentations.flip()(flip_key, images)
        if shape.warp:
            images = augmentations.warp(shape.warp)(jax.random.fold_in(own, 2), images)
        if shape.augment:
            images = augmentations.chain(shape.augment)(jax.random.fold_in(own, 3), images)
        return images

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
