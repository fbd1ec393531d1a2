"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jaxtyping import Array

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.clustering.means import class_clusters
from anyway_jax.clustering.points import Points
from anyway_jax.methods.bande import cumulative_head, require_forms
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
from anyway_jax.methods.semantics import with_semantic_memory


@built_in
def protonet_head(
    *,
    temperature: float = 2.0,
    learn_temperature: bool = False,
    cumulative: bool = False,
    semantic_weight: float = 0.0,
    semantic_rate: float = 0.01,
    schedule: Callable[[Array], Array] | None = None,
    cumulative_mean: str = "corrected",
    cumulative_gamma: str = "corrected",
) -> Learner:
    """A class is the mean μ of its embeddings, and its logit is −‖h − μ‖² / temperature.

    Unlabelled examples are ignored.
    Its task is a `Clusters` with one cluster per class.

    Args:
        temperature: 2 is the baseline of the BANDE paper, and 1 the original method.
        learn_temperature: Whether the optimizer trains it.
        cumulative: Whether training counts each class's last prototype as up to one more example.
        semantic_weight: The weight of `with_semantic_memory`'s penalty; 0 leaves it out.
        semantic_rate: The step of that memory's moving average.
        schedule: The optimizer's learning rate at each step. The cumulative memory weighs
            1 − rate / peak rate, which is nothing until the rate falls, or 1 without a schedule.
            A config with a constant rate gives none.
        cumulative_mean: "printed" divides by n + 1, as the paper does, and not by n + γ.
        cumulative_gamma: "printed" weighs the memory by rate / peak rate, as the paper does.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, make_support, protonet_head
        >>> key, head = jax.random.key(0), protonet_head()
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> support = make_support([[0.0], [2.0], [9.0]], [0, 0, 1])
        >>> task = jax.jit(head.adapt)(variables, key, support)
        >>> task.means.tolist()
        [[1.0], [9.0]]
        >>> jax.jit(head.predict)(variables, task, np.array([[3.0], [8.0]])).cluster.tolist()
        [0, 1]
    """
    require_forms(cumulative, *(forms := (cumulative_mean, cumulative_gamma)))
    scale = Positive("temperature", temperature, learn_temperature)

    def fit(params: Params, points: Points, way: int, prior: Prior | None) -> Clusters:
        return at_temperature(class_clusters(points, way=way, prior=prior), scale.read(params))

    method = ClusterMethod(fit=fit, settings=(scale,), supervised=True)
    head = cumulative_head(method, schedule, *forms) if cumulative else cluster_head(method)
    return with_semantic_memory(head, weight=semantic_weight, rate=semantic_rate)


@settings_as(protonet_head)
def protonet(encoder: nn.Module, **settings: Any) -> Learner:
    """A prototypical network: an encoder, and then `protonet_head(**settings)`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, protonet
        >>> key, learner = jax.random.key(0), protonet(MLP(hidden=()))
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    return metric_learner(encoder, protonet_head(**settings))
