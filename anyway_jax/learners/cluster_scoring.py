"""From clusters to classes: a class scores what its best cluster does."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.clustering import Clusters, cluster_logits
from anyway_jax.clustering.blocks import map_blocks
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.episode import Episode
from anyway_jax.learners.learner import Prediction
from anyway_jax.learners.maxima import ABSENT, largest, largest_by_group
from anyway_jax.learners.scoring import accuracy, cross_entropy

LOSSES = ("best-per-class", "all-clusters")


def predict_from_clusters(
    clusters: Clusters, queries: Float[Array, "queries d"], mask: Bool[Array, " queries"] | None
) -> Prediction:
    """Scores the queries in blocks, so that memory goes to classes and not to clusters."""

    def score(block: Array) -> tuple[Array, Array]:
        logits = _logits(clusters, block)
        return _best_per_label(clusters, logits), jnp.argmax(logits, 1)

    return _prediction(clusters, *map_blocks(score, blank_padding(queries, mask)))


def cluster_loss(clusters: Clusters, episode: Episode, kind: str) -> tuple[Array, dict[str, Array]]:
    """The cross-entropy of each query's best true-class cluster, and the metrics to log.

    Its rivals are the best cluster of every other label ("best-per-class"), or every cluster of
    another label ("all-clusters"). A query whose class has no example adds no loss.
    """
    labels, mask = episode.query_labels, episode.query_mask
    logits = _logits(clusters, blank_padding(episode.queries, mask))
    best = _best_per_label(clusters, logits)
    own = (labels[:, None] == clusters.labels[None]) & clusters.mask[None]
    answerable = mask & jnp.any(own, 1)
    if kind == "best-per-class":
        value = cross_entropy(best, labels, answerable)
    else:
        target = largest(jnp.where(own, logits, ABSENT), 1)[:, None]
        contest = jnp.concatenate([target, jnp.where(own, ABSENT, logits)], 1)
        value = cross_entropy(contest, jnp.zeros_like(labels), answerable)
    prediction = _prediction(clusters, best, jnp.argmax(logits, 1))
    return value, {"accuracy": accuracy(prediction, labels, mask)}


def _logits(clusters: Clusters, queries: Array) -> Float[Array, "queries slots"]:
    return jnp.where(clusters.mask[None], cluster_logits(clusters, queries), ABSENT)


def _best_per_label(
    clusters: Clusters, logits: Float[Array, "queries slots"]
) -> Float[Array, "queries way+1"]:
    """The unlabelled clusters count as one more label, the last."""
    columns = jnp.where(clusters.labels < 0, clusters.way, clusters.labels)
    return largest_by_group(logits, columns, clusters.way + 1)


def _prediction(
    clusters: Clusters, best: Float[Array, "queries way+1"], winner: Int[Array, " queries"]
) -> Prediction:
    known, unknown = best[:, :-1], best[:, -1]
    share = jax.nn.sigmoid(unknown - jax.nn.logsumexp(known, 1))
    return Prediction(
        log_probs=jax.nn.log_softmax(known),
        unknown=jnp.where(unknown > ABSENT, share, 0),
        rejected=unknown > jnp.max(known, 1),
        cluster=winner,
        overflow=clusters.overflow,
    )
