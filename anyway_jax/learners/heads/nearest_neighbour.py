"""Nearest neighbour: the far end from ProtoNet, where every labelled example is a cluster."""

import flax.linen as nn
import jax.numpy as jnp

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.clustering.points import Points
from anyway_jax.learners.heads.prototypes import (
    ClusterMethod,
    Params,
    Positive,
    at_temperature,
    cluster_head,
)
from anyway_jax.learners.learner import Learner, built_in
from anyway_jax.learners.metric import metric_learner


@built_in
def nearest_neighbour_head(*, temperature: float = 2.0, learn_temperature: bool = False) -> Learner:
    """`nearest_neighbour` on embeddings. Its `Clusters` are the real labelled examples."""
    scale = Positive("temperature", temperature, learn_temperature)

    def fit(params: Params, points: Points, way: int, prior: Prior | None) -> Clusters:
        order = jnp.argsort(~points.mask, stable=True)  # so that padding shifts no cluster's slot
        counts = points.mask[order].astype(points.values.dtype)
        clusters = Clusters(
            way=way,
            means=points.values[order],
            labels=points.labels[order],
            variances=jnp.ones_like(counts),
            counts=counts,
            log_weights=jnp.zeros_like(counts),
            mask=points.mask[order],
            assignments=jnp.where(points.mask, jnp.cumsum(points.mask) - 1, -1),
            overflow=jnp.array(False),
        )
        return at_temperature(clusters, scale.read(params))

    return cluster_head(ClusterMethod(fit=fit, settings=(scale,), supervised=True))


def nearest_neighbour(
    encoder: nn.Module, *, temperature: float = 2.0, learn_temperature: bool = False
) -> Learner:
    """A class's logit is −‖h − x‖² / temperature, for its nearest labelled example x.

    `Prediction.cluster` is that example's place among the real ones. Unlabelled examples are
    ignored.

    Args:
        encoder: The embedding network.
        temperature: It sets the loss and the probabilities, but not which class wins.
        learn_temperature: Whether the optimizer trains it.
    """
    head = nearest_neighbour_head(temperature=temperature, learn_temperature=learn_temperature)
    return metric_learner(encoder, head)
