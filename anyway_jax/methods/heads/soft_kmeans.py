"""Semi-supervised prototypical networks (Ren et al., 2018), with the corrected normaliser."""

import math
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.clustering.means import class_clusters, soft_update, with_variances
from anyway_jax.clustering.measuring import for_unlabelled, scoring_variance
from anyway_jax.clustering.points import UNLABELLED, Points, require_count
from anyway_jax.methods.heads.prototypes import ClusterMethod, Params, Positive, cluster_head
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.metric import metric_learner, settings_as
from anyway_jax.methods.origins import built_in

_FLAT = 1e12


@built_in
def soft_kmeans_head(
    *,
    distractor: bool = True,
    steps: int = 1,
    variance: float | None = None,
    distractor_variance: float | None = None,
    learn_variance: bool = False,
    learn_distractor_variance: bool = True,
) -> Learner:
    """Starts from the class means, and refines them by soft k-means on the unlabelled examples.

    A cluster's logit is its Gaussian log-density, −‖h − μ‖² / 2σ − (d/2) ln 2πσ. As in the BANDE
    paper's baseline, and unlike the original, the normaliser is that of d dimensions and not one,
    the distractor's 100 is a variance and not a deviation, no gradient passes through the
    assignments, and the unlabelled examples are a batch of their own to batch norm. A distractor
    that takes at most 0.001 of a point stays where it is.
    Its `Clusters` are the classes, then the distractor.

    Args:
        distractor: Whether a wide unlabelled cluster starts at the origin, to take the examples
            of other classes. It exists only where there are unlabelled examples.
        steps: The number of refinements.
        variance: σ of the classes. With neither this nor the next, the refinement is measured as in
            `dp_means`, and rejects no query. Otherwise None is the paper's 1.
        distractor_variance: σ of the distractor cluster. Beside `variance`, None is 100.
        learn_variance: Whether the optimizer trains the first.
        learn_distractor_variance: Whether it trains the second.

    Examples:
        The unlabelled 22 draws its class's mean from 20 to 21. The -5 moves neither class:

        >>> import jax
        >>> from anyway_jax import Spec, make_support, soft_kmeans_head
        >>> key, head = jax.random.key(0), soft_kmeans_head(variance=1.0)
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> support = make_support([[20.0], [40.0]], [0, 1], unlabelled=[[22.0], [-5.0]])
        >>> jax.jit(head.adapt)(variables, key, support).means[:2].round().tolist()
        [[21.0], [40.0]]
    """
    require_count(1, steps=steps)
    measured = variance is None and distractor_variance is None
    narrow = Positive("variance", 1.0 if variance is None else variance, learn_variance)
    wide = Positive(
        "distractor_variance",
        100.0 if distractor_variance is None else distractor_variance,
        distractor and learn_distractor_variance,
    )

    def fit(params: Params, points: Points, way: int, prior: Prior | None) -> Clusters:
        clusters = class_clusters(points, way=way, capacity=int(distractor))
        if measured:
            refined = _refined(clusters, points, steps)
            sigma = narrow.read(params) if learn_variance else scoring_variance(refined, points)
            return with_variances(refined, sigma, sigma)
        is_distractor = clusters.labels == UNLABELLED
        has_unlabelled = jnp.any(points.mask & (points.labels == UNLABELLED))
        clusters = with_variances(clusters, narrow.read(params), wide.read(params))
        clusters = replace(clusters, mask=clusters.mask | (is_distractor & has_unlabelled))
        for _ in range(steps):
            clusters = soft_update(clusters, points)
        return clusters

    return cluster_head(ClusterMethod(fit=fit, settings=(narrow, wide)))


def _refined(classes: Clusters, points: Points, steps: int) -> Clusters:
    """With a measured σ, and a flat distractor that takes what is beyond λ. It scores no query."""
    threshold, variance, trust = for_unlabelled(classes, points)
    level = points.values.shape[1] / 2 * math.log(_FLAT) - threshold / (2 * variance)
    clusters = replace(
        with_variances(classes, variance, _FLAT * variance),
        mask=classes.mask | (classes.labels == UNLABELLED),
        log_weights=jnp.where(classes.labels == UNLABELLED, level, 0),
    )
    for _ in range(steps):
        clusters = soft_update(clusters, points, None, trust)
    return replace(clusters, mask=classes.mask, log_weights=classes.log_weights)


@settings_as(soft_kmeans_head)
def soft_kmeans(encoder: nn.Module, **settings: Any) -> Learner:
    """A semi-supervised ProtoNet: an encoder, and then `soft_kmeans_head(**settings)`.

    Examples:
        Each class takes in the unlabelled example beside it:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, soft_kmeans
        >>> key, learner = jax.random.key(0), soft_kmeans(MLP(hidden=()), distractor=False)
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> support = make_support(9 * np.eye(2), [0, 1], unlabelled=8 * np.eye(2))
        >>> jax.jit(learner.adapt)(variables, key, support).counts.round(2).tolist()
        [2.0, 2.0]
    """
    return metric_learner(encoder, soft_kmeans_head(**settings))
