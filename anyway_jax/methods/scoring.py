"""Maxima, losses, accuracies and predictions from logits, with padding left out."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.methods.learner import Prediction

ABSENT = -1e30
"""The logit of what is not there. It has probability 0, but unlike -inf it breeds no NaN."""


def largest(values: Array, axis: int) -> Array:
    """The maximum along an axis. The first of equal values gets the gradient.

    JAX's own rules find the winner by comparing each value with the maximum. XLA may compute a
    value twice and round it differently, and then nothing is equal and the gradient is lost.
    """
    winners = jnp.argmax(values, axis, keepdims=True)
    return jnp.take_along_axis(values, winners, axis).squeeze(axis)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def largest_by_group(
    values: Float[Array, "rows n"], groups: Int[Array, " n"], count: int
) -> Float[Array, "rows count"]:
    """Each row's maximum over each group of columns; `ABSENT` for a group without any."""
    return jnp.full((count, len(values)), ABSENT, values.dtype).at[groups].max(values.T).T


@largest_by_group.defjvp
def _through_winners(
    count: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    values, groups = primals
    keys = (-jax.lax.stop_gradient(values), jnp.broadcast_to(groups[None], values.shape))
    sizes = jnp.bincount(groups, length=count)
    winners = jnp.take(jnp.lexsort(keys), jnp.cumsum(sizes) - sizes, axis=1, mode="clip")
    slopes = jnp.where(sizes[None] > 0, jnp.take_along_axis(tangents[0], winners, 1), 0)
    return largest_by_group(values, groups, count), slopes


def masked_mean(values: Array, mask: Bool[Array, " n"]) -> Float[Array, ""]:
    """The mean of the real entries, or 0 if there are none."""
    return jnp.sum(jnp.where(mask, values, 0.0)) / jnp.maximum(jnp.sum(mask), 1)


def cross_entropy(
    logits: Float[Array, "n classes"], labels: Int[Array, " n"], mask: Bool[Array, " n"]
) -> Float[Array, ""]:
    """Softmax cross-entropy, averaged over the real examples."""
    chosen = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
    return masked_mean(-jnp.sum(jnp.where(chosen, jax.nn.log_softmax(logits), 0.0), -1), mask)


def from_logits(logits: Float[Array, "queries way"]) -> Prediction:
    """The prediction of a method that has one score per class and rejects nothing."""
    return Prediction(
        log_probs=jax.nn.log_softmax(logits),
        unknown=jnp.zeros(len(logits), logits.dtype),
        rejected=jnp.zeros(len(logits), bool),
        cluster=jnp.argmax(logits, axis=-1),
        overflow=jnp.array(False),
    )


def accuracy(
    prediction: Prediction, labels: Int[Array, " queries"], mask: Bool[Array, " queries"]
) -> Float[Array, ""]:
    """The share of real queries that get their label. A rejected query is an error."""
    right = jnp.argmax(prediction.log_probs, axis=-1) == labels
    return masked_mean(right & ~prediction.rejected, mask)
