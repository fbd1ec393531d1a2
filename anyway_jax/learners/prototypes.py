"""What the prototype family shares: a method fits clusters to the support, and the rest follows."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.clustering.points import UNLABELLED, Points, as_points, require_positive
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.learners.cluster_scoring import cluster_loss, predict_from_clusters
from anyway_jax.learners.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.learners.metric import SupervisedHead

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterMethod:
    """All that sets one member of the family apart.

    Attributes:
        fit: `(params, points, way, prior) -> Clusters`.
        settings: The numbers that `fit` reads from its params.
        supervised: Whether `fit` is given the labelled examples alone.
        loss: One of `cluster_scoring.LOSSES`.
        metrics: What to log beside the accuracy, from the params and the clusters.
    """

    fit: Callable[[Params, Points, int, Prior | None], Clusters]
    settings: tuple[Positive, ...]
    supervised: bool = False
    loss: str = "best-per-class"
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
        """The loss of the episode's queries under the clusters."""
        value, metrics = cluster_loss(clusters, episode, self.loss)
        return value, Aux(metrics=metrics | self.metrics(params, clusters))


def cluster_head(method: ClusterMethod) -> Learner:
    """The head of a method. Its task is a `Clusters`."""

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        learned = [setting for setting in method.settings if setting.learned]
        params = {f"log_{s.name}": jnp.asarray(math.log(s.value), jnp.float32) for s in learned}
        return {"params": params, "state": {}}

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
