"""Nearest neighbour: the far end from ProtoNet, where every labelled example is a cluster."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.clustering.points import Points
from anyway_jax.methods.heads.prototypes import (
    ClusterMethod,
    Params,
    Positive,
    at_temperature,
    cluster_head,
)
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.metric import metric_learner, settings_as
from anyway_jax.methods.origins import built_in


@built_in
def nearest_neighbour_head(*, temperature: float = 2.0, learn_temperature: bool = False) -> Learner:
    """A class's logit is −‖h − x‖² / temperature, for its nearest labelled example x.

    `Prediction.cluster` is that example's place among the real ones. Unlabelled examples are
    ignored.
    Its `Clusters` are the real labelled examples.

    Args:
        temperature: It sets the loss and the probabilities, but not which class wins.
        learn_temperature: Whether the optimizer trains it.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, make_support, nearest_neighbour_head
        >>> key, head = jax.random.key(0), nearest_neighbour_head()
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> support = make_support([[0.0], [20.0], [10.0]], [0, 0, 1])
        >>> task = jax.jit(head.adapt)(variables, key, support)
        >>> prediction = jax.jit(head.predict)(variables, task, np.array([[19.0], [11.0]]))
        >>> prediction.log_probs.argmax(1).tolist(), prediction.cluster.tolist()
        ([0, 1], [1, 2])
    """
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


@settings_as(nearest_neighbour_head)
def nearest_neighbour(encoder: nn.Module, **settings: Any) -> Learner:
    """An encoder, and then `nearest_neighbour_head(**settings)`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, nearest_neighbour
        >>> key, learner = jax.random.key(0), nearest_neighbour(MLP(hidden=()))
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    return metric_learner(encoder, nearest_neighbour_head(**settings))
