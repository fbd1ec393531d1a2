"""Losses, accuracies and predictions from logits, with padding left out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.learners.learner import Prediction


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
