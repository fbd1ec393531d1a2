"""Semi-supervised prototypical networks (Ren et al., 2018), with the corrected normaliser."""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.clustering.means import class_clusters, soft_update
from anyway_jax.clustering.points import UNLABELLED, Points, require_count
from anyway_jax.learners.heads.prototypes import ClusterMethod, Params, Positive, cluster_head
from anyway_jax.learners.learner import Learner, built_in
from anyway_jax.learners.metric import metric_learner


@built_in
def soft_kmeans_head(
    *,
    distractor: bool = True,
    steps: int = 1,
    variance: float = 1.0,
    distractor_variance: float = 100.0,
    learn_variance: bool = False,
    learn_distractor_variance: bool = True,
) -> Learner:
    """`soft_kmeans` on embeddings. Its `Clusters` are the classes, then the distractor.

    Examples:
        The unlabelled 22 draws its class's mean from 20 to 21. The -5 moves neither class:

        >>> import jax
        >>> from anyway_jax import Spec, make_support, soft_kmeans_head
        >>> key, head = jax.random.key(0), soft_kmeans_head()
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> support = make_support([[20.0], [40.0]], [0, 1], unlabelled=[[22.0], [-5.0]])
        >>> jax.jit(head.adapt)(variables, key, support).means[:2].round().tolist()
        [[21.0], [40.0]]
    """
    require_count(1, steps=steps)
    narrow = Positive("variance", variance, learn_variance)
    wide = Positive(
        "distractor_variance", distractor_variance, distractor and learn_distractor_variance
    )

    def fit(params: Params, points: Points, way: int, prior: Prior | None) -> Clusters:
        clusters = class_clusters(points, way=way, capacity=int(distractor))
        is_distractor = clusters.labels == UNLABELLED
        has_unlabelled = jnp.any(points.mask & (points.labels == UNLABELLED))
        variances = jnp.where(is_distractor, wide.read(params), narrow.read(params))
        clusters = replace(
            clusters,
            variances=variances.astype(points.values.dtype),
            mask=clusters.mask | (is_distractor & has_unlabelled),
        )
        for _ in range(steps):
            clusters = soft_update(clusters, points)
        return clusters

    return cluster_head(ClusterMethod(fit=fit, settings=(narrow, wide)))


def soft_kmeans(
    encoder: nn.Module,
    *,
    distractor: bool = True,
    steps: int = 1,
    variance: float = 1.0,
    distractor_variance: float = 100.0,
    learn_variance: bool = False,
    learn_distractor_variance: bool = True,
) -> Learner:
    """Starts from the class means, and refines them by soft k-means on the unlabelled examples.

    A cluster's logit is its Gaussian log-density, −‖h − μ‖² / 2σ − (d/2) ln 2πσ. As in the BANDE
    paper's baseline, and unlike the original, no gradient passes through the assignments.

    Args:
        encoder: The embedding network.
        distractor: Whether a wide unlabelled cluster starts at the origin, to take the examples
            of other classes. It exists only where there are unlabelled examples.
        steps: The number of refinements.
        variance: σ of the classes.
        distractor_variance: σ of the distractor cluster.
        learn_variance: Whether the optimizer trains the first.
        learn_distractor_variance: Whether it trains the second.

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
    settings = dict(locals())
    return metric_learner(settings.pop("encoder"), soft_kmeans_head(**settings))
