"""The records that carry one task. In every mask, True means real and False means padding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from anyway_jax.records import record, static


@record
class Support:
    """What a learner adapts to. Examples are images in [0, 1], or embeddings for a head.

    Attributes:
        way: The number of classes, known at compile time.
        examples: The labelled examples. Classes may have different numbers of them.
        labels: Each example's class, from 0 to `way - 1`.
        mask: Which labelled examples are real.
        unlabelled: Examples without a label, of these classes or others. May have no rows.
        unlabelled_mask: Which unlabelled examples are real.
    """

    way: int = static()
    examples: Float[Array, " labelled *shape"]
    labels: Int[Array, " labelled"]
    mask: Bool[Array, " labelled"]
    unlabelled: Float[Array, " unlabelled *shape"]
    unlabelled_mask: Bool[Array, " unlabelled"]


@record
class Episode:
    """A support set, the queries that it is scored on, and the classes' identities.

    Attributes:
        support: The examples to adapt to.
        queries: The examples to classify.
        query_labels: Each query's class, from 0 to `support.way - 1`.
        query_mask: Which queries are real.
        class_ids: The class in the data set behind each label; -1 where it is not known.
        partner_ids: Under mixup, the class blended into each label; otherwise `class_ids`.
        mix_ratio: The share of `class_ids` in the blend; 1 without mixup.
    """

    support: Support
    queries: Float[Array, " queries *shape"]
    query_labels: Int[Array, " queries"]
    query_mask: Bool[Array, " queries"]
    class_ids: Int[Array, " way"]
    partner_ids: Int[Array, " way"]
    mix_ratio: Float[Array, ""]


def as_float(examples: ArrayLike) -> Array:
    """Scales uint8 pixels to [0, 1] and leaves floats as they are."""
    examples = jnp.asarray(examples)
    return examples.astype(jnp.float32) / 255 if examples.dtype == jnp.uint8 else examples


def as_pixels(images: ArrayLike) -> Array:
    """Scales images to [0, 1], whether their white is 1 or 255. It works under `jit`.

    Each float image is judged alone. Resizing and noise take one a little past 1, but not past 2.
    """
    images = jnp.asarray(images)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return images.astype(jnp.float32) / (1 if images.dtype == bool else 255)
    bright = jnp.any(images > 2, axis=tuple(range(1, images.ndim)), keepdims=True)
    return jnp.where(bright, images / 255, images)


def map_examples(function: Callable[[Any], Any], episode: Episode) -> Episode:
    """Applies `function` to the labelled examples, the unlabelled ones and the queries."""
    support = replace(
        episode.support,
        examples=function(episode.support.examples),
        unlabelled=function(episode.support.unlabelled),
    )
    return replace(episode, support=support, queries=function(episode.queries))
