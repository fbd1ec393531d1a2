"""The episode sampler: draw rows, fetch their examples, then augment and mix."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from anyway_jax.episodes.augmentations import Augmentation
from anyway_jax.episodes.augmenting import augment, mix
from anyway_jax.episodes.drawing import draw_rows
from anyway_jax.episodes.episode import Episode, as_float, map_examples
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape

Draft = tuple[Episode, ...]
"""An episode and, under mixup, its partner: first as row numbers, then as stored examples."""

_ROWS, _PARTNER, _RATIO, _AUGMENT = range(4)


def sample_episode(
    key: PRNGKeyArray,
    pool: Pool,
    *,
    way: int,
    shot: int,
    queries: int,
    unlabelled: int = 0,
    distractors: int = 0,
    subclasses: int = 0,
    balanced: bool = True,
    mixup: float = 0.0,
    crop: int = 0,
    flip: bool = False,
    warp: float = 0.0,
    mirror: bool = False,
    augment: Augmentation | None = None,
) -> Episode:
    """Draws one episode. Pure, jitted, and usable under `jit` and `vmap`.

    Classes get their labels at random, and no example appears twice.

    Args:
        key: Decides the episode.
        pool: From `make_pool`.
        way: The number of classes.
        shot: Labelled examples per class.
        queries: Queries per class.
        unlabelled: Unlabelled examples per class and per distractor class.
        distractors: Further classes that appear only among the unlabelled examples.
        subclasses: If positive, the labels are super-classes, and this many classes are drawn
            from each. `shot`, `queries` and `unlabelled` count per drawn class.
        balanced: If False, the `way * subclasses` classes are drawn from the super-classes
            pooled, at least one from each, so the shots are unequal.
        mixup: If positive, the episode is blended with a second one at a ratio drawn from
            Beta(mixup, mixup).
        crop: Shifts each image by up to this many pixels.
        flip: Mirrors half of the images.
        warp: Rotates, scales, shears and shifts each image by up to this share; 0.1 is mild.
        mirror: Mirrors half of the episodes as a whole, and gives their classes the id -1. Where
            left and right matter, as in writing, that doubles the classes; `flip` merges them.
        augment: Applied last: a part from `anyway_jax.augmentations`, or a function of your own.

    Raises:
        InputError: If the pool has too few classes, or a class too few examples.
    """
    shape = EpisodeShape(
        way=way,
        shot=shot,
        queries=queries,
        unlabelled=unlabelled,
        distractors=distractors,
        subclasses=subclasses,
        balanced=balanced,
        mixup=mixup,
        crop=crop,
        flip=flip,
        warp=warp,
        mirror=mirror,
        augment=augment,
    )
    return sample(key, pool, shape)


@functools.partial(jax.jit, static_argnames="shape")
def sample(key: PRNGKeyArray, pool: Pool, shape: EpisodeShape) -> Episode:
    """All three stages on the device. Data that stays on the host is fetched there instead."""
    return finish(key, fetch(pool.examples, draft(key, pool.index, shape)), shape)


def draft(key: PRNGKeyArray, index: ClassIndex, shape: EpisodeShape) -> Draft:
    """The row numbers of the episode that `key` stands for."""
    streams = (_ROWS, _PARTNER) if shape.mixup else (_ROWS,)
    return tuple(draw_rows(jax.random.fold_in(key, stream), index, shape) for stream in streams)


def fetch(examples: Any, rows: Draft) -> Draft:
    """Replaces row numbers by examples. `examples` is anything that an array can index."""
    return tuple(map_examples(examples.__getitem__, episode) for episode in rows)


def finish(key: PRNGKeyArray, fetched: Draft, shape: EpisodeShape) -> Episode:
    """Scales pixels to [0, 1], and applies mixup and the other changes to images."""
    episode, *partner = (map_examples(as_float, episode) for episode in fetched)
    if partner:
        ratio_key = jax.random.fold_in(key, _RATIO)
        ratio = jax.random.beta(ratio_key, shape.mixup, shape.mixup, dtype=jnp.float32)
        episode = mix(episode, partner[0], ratio)
    if shape.augmented:
        episode = augment(jax.random.fold_in(key, _AUGMENT), episode, shape)
    return episode
