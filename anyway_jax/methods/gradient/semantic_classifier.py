"""The any-way paper's g_s: a classifier of the training classes, on un-adapted features."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.episodes.episode import Episode
from anyway_jax.methods.gradient.inner_loop import inner_loop
from anyway_jax.methods.linear import Linear, apply_linear
from anyway_jax.methods.scoring import cross_entropy


def semantic_cross_entropy(
    logits: Float[Array, "n classes"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    episode: Episode,
) -> Float[Array, ""]:
    """Cross-entropy against the classes behind numeric labels; under mixup, against both."""

    def against(ids: Array) -> Array:
        classes = jnp.asarray(ids)[labels]
        return cross_entropy(logits, classes, mask & (classes >= 0))

    ratio = episode.mix_ratio
    return ratio * against(episode.class_ids) + (1 - ratio) * against(episode.partner_ids)


def semantic_loss(
    classifier: Linear,
    support_features: Float[Array, "labelled features"],
    query_features: Float[Array, "queries features"],
    episode: Episode,
    *,
    steps: int,
    rate: float,
    first_order: bool,
) -> Float[Array, ""]:
    """Adapts the classifier on the support, then scores it on the queries.

    The inner loop sends no gradient to the encoder (the paper's Figure 2); the queries do.
    """
    support, fixed = episode.support, jax.lax.stop_gradient(support_features)

    def support_loss(layer: Linear) -> Array:
        logits = apply_linear(layer, fixed)
        return semantic_cross_entropy(logits, support.labels, support.mask, episode)

    adapted = inner_loop(support_loss, classifier, rate, steps=steps, first_order=first_order)
    logits = apply_linear(adapted, query_features)
    return semantic_cross_entropy(logits, episode.query_labels, episode.query_mask, episode)
