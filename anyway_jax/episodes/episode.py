"""The records that carry one task. In every mask, True means real and False means padding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from anyway_jax.datasets.pictures import runs_to_255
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
        least_way: If positive, the last classes may be padding, without a real example, and at
            least this many are real. One compiled program then serves all those ways.
    """

    way: int = static()
    examples: Float[Array, " labelled *shape"]
    labels: Int[Array, " labelled"]
    mask: Bool[Array, " labelled"]
    unlabelled: Float[Array, " unlabelled *shape"]
    unlabelled_mask: Bool[Array, " unlabelled"]
    least_way: int = static(default=0)

    @property
    def real_way(self) -> Any:
        """The number of classes that are not padding. Where some may be, it is a traced value."""
        return jnp.max(jnp.where(self.mask, self.labels, 0)) + 1 if self.least_way else self.way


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

    Each float image is judged alone. It runs to 255 if it has whole numbers above 1, or any value
    beyond those of a normalised image.
    """
    images = jnp.asarray(images)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return images.astype(jnp.float32) / (1 if images.dtype == bool else 255)
    return jnp.where(runs_to_255(images, tuple(range(1, images.ndim))), images / 255, images)


def map_examples(function: Callable[[Any], Any], episode: Episode) -> Episode:
    """Applies `function` to the labelled examples, the unlabelled ones and the queries."""
    support = replace(
        episode.support,
        examples=function(episode.support.examples),
        unlabelled=function(episode.support.unlabelled),
    )
    return replace(episode, support=support, queries=function(episode.queries))


def parts_of(support: Support, unlabelled: bool) -> list[tuple[Array, Array]]:
    """The labelled examples with their mask, and then the unlabelled ones if any are wanted."""
    parts = [(support.examples, support.mask), (support.unlabelled, support.unlabelled_mask)]
    return parts if unlabelled and len(support.unlabelled) else parts[:1]


def with_parts(support: Support, examples: Array, unlabelled: Array | None = None) -> Support:
    """The support with others in place of its `parts_of`, such as their embeddings."""
    if unlabelled is None:
        support, unlabelled = replace(support, unlabelled_mask=jnp.zeros(0, bool)), examples[:0]
    return replace(support, examples=examples, unlabelled=unlabelled)
