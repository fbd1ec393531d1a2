"""What the prototype family shares: a method fits clusters to the support, and the rest follows.

A class scores what its best cluster does.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.chunks import map_chunks
from anyway_jax.clustering import Clusters, Prior, cluster_logits
from anyway_jax.clustering.points import UNLABELLED, Points, as_points, require_positive
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.metric import SupervisedHead
from anyway_jax.methods.scoring import ABSENT, accuracy, cross_entropy, largest_by_group

Params = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Positive:
    """A setting above zero, such as a variance. A learned one is kept as its logarithm."""

    name: str
    value: float
    learned: bool

    def __post_init__(self) -> None:
        require_positive(**{self.name: self.value})

    def read(self, params: Params) -> Array | float:
        """The trained value if the params hold one, whichever variant trained it."""
        stored = params.get(f"log_{self.name}")
        return self.value if stored is None else jnp.exp(stored)


def initial_params(*settings: Positive) -> dict[str, Any]:
    """The logarithms of the settings that are learned."""
    return {f"log_{s.name}": jnp.float32(math.log(s.value)) for s in settings if s.learned}


def best_per_class_loss(
    logits: Float[Array, "queries slots"],
    clusters: Clusters,
    labels: Int[Array, " queries"],
    mask: Bool[Array, " queries"],
) -> Float[Array, ""]:
    """The cross-entropy among each label's best cluster, as in the code of BANDE's authors."""
    return cross_entropy(_best_per_label(clusters, logits), labels, mask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterMethod:
    """All that sets one member of the family apart.

    Attributes:
        fit: `(params, points, way, prior) -> Clusters`.
        settings: The numbers that `fit` reads from its params.
        supervised: Whether `fit` is given the labelled examples alone.
        loss: `(logits, clusters, labels, mask) -> loss` of the queries.
        metrics: What to log beside the accuracy, from the params and the clusters.
    """

    fit: Callable[[Params, Points, int, Prior | None], Clusters]
    settings: tuple[Positive, ...]
    supervised: bool = False
    loss: Callable[[Array, Clusters, Array, Array], Array] = best_per_class_loss
    metrics: Callable[[Params, Clusters], dict[str, Array]] = lambda params, clusters: {}

    def clusters(self, params: Params, support: Support, prior: Prior | None = None) -> Clusters:
        """Fits the support: its labelled examples, followed by its unlabelled ones."""
        values, labels, mask = support.examples, support.labels, support.mask
        if len(support.unlabelled) and not self.supervised:
            values = jnp.concatenate([values, support.unlabelled])
            labels = jnp.concatenate([labels, jnp.full(len(support.unlabelled), UNLABELLED)])
            mask = jnp.concatenate([mask, support.unlabelled_mask])
        return self.fit(params, as_points(values, labels, mask, support.way), support.way, prior)

    def score(self, params: Params, clusters: Clusters, episode: Episode) -> tuple[Array, Aux]:
        """The loss of the episode's queries. One whose class has no example adds nothing."""
        labels, mask = episode.query_labels, episode.query_mask
        logits = _logits(clusters, blank_padding(episode.queries, mask))
        own = (labels[:, None] == clusters.labels[None]) & clusters.mask[None]
        value = self.loss(logits, clusters, labels, mask & jnp.any(own, 1))
        prediction = _prediction(clusters, _best_per_label(clusters, logits), jnp.argmax(logits, 1))
        metrics = {"accuracy": accuracy(prediction, labels, mask)}
        return value, Aux(metrics=metrics | self.metrics(params, clusters))


def cluster_head(method: ClusterMethod) -> Learner:
    """The head of a method. Its task is a `Clusters`."""

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        return {"params": initial_params(*method.settings), "state": {}}

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Clusters:
        return method.clusters(variables["params"], support)

    def predict(
        variables: Variables, task: Clusters, queries: Array, mask: Array | None = None
    ) -> Prediction:
        return predict_from_clusters(task, queries, mask)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        return method.score(variables["params"], adapt(variables, key, episode.support), episode)

    kind = SupervisedHead if method.supervised else Learner
    return kind(init=init, adapt=adapt, predict=predict, loss=loss)


def at_temperature(clusters: Clusters, temperature: Array | float) -> Clusters:
    """The clusters with the logits −‖x − μ‖² / temperature, up to a constant."""
    return replace(clusters, variances=jnp.full_like(clusters.variances, temperature / 2))


def predict_from_clusters(
    clusters: Clusters, queries: Float[Array, "queries d"], mask: Bool[Array, " queries"] | None
) -> Prediction:
    """Scores the queries in blocks, so that memory goes to classes and not to clusters."""

    def score(block: Array) -> tuple[Array, Array]:
        logits = _logits(clusters, block)
        return _best_per_label(clusters, logits), jnp.argmax(logits, 1)

    return _prediction(clusters, *map_chunks(score, blank_padding(queries, mask)))


def _logits(clusters: Clusters, queries: Array) -> Float[Array, "queries slots"]:
    # A common term would only take digits from distances that are small.
    common = clusters.means.shape[1] / 2 * jnp.log(2 * jnp.pi * clusters.variances[0])
    clusters = replace(clusters, log_weights=clusters.log_weights + jax.lax.stop_gradient(common))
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
