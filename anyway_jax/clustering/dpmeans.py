"""DP-means (Kulis and Jordan, 2012) for labelled and unlabelled points: BANDE's Algorithm 1."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from anyway_jax.clustering.capacity import require_slots
from anyway_jax.clustering.clusters import Clusters, Prior, require_finite_prior
from anyway_jax.clustering.creation import open_clusters
from anyway_jax.clustering.means import class_clusters, drop_empty, hard_update, soft_update
from anyway_jax.clustering.points import (
    UNLABELLED,
    Points,
    as_points,
    is_traced,
    require_count,
    require_positive,
)
from anyway_jax.errors import InputError, require_at_least, require_choice

COMPARISONS = ("clusters", "class-mean")

_HARD_VARIANCE = 0.5
"""Under this variance a logit is minus the squared distance, up to a constant."""


def creation_threshold(
    means: ArrayLike, mask: ArrayLike | None = None, *, alpha: ArrayLike, variance: ArrayLike
) -> Float[Array, ""]:
    """λ = −2σ ln α + dσ ln(1 + ρ/σ), a squared distance.

    Args:
        means: The class means. ρ is their unbiased variance, averaged over the d dimensions, or 0
            for fewer than two.
        mask: Which means are real.
        alpha: α, the concentration. A larger one opens more clusters.
        variance: σ, the variance within a cluster.
    """
    require_positive(alpha=alpha, variance=variance)
    real = as_points(means, None, mask, 0, variance)
    classes, dimensions = jnp.sum(real.mask), real.values.shape[1]
    centre = jnp.sum(real.values, 0, keepdims=True) / jnp.maximum(classes, 1)
    squares = jnp.sum(jnp.where(real.mask[:, None], real.values - centre, 0) ** 2)
    rho = squares / (dimensions * jnp.maximum(classes - 1, 1))
    return (dimensions * jnp.log1p(rho / variance) - 2 * jnp.log(alpha)) * variance


def dp_means(
    points: ArrayLike,
    labels: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    capacity: int,
    way: int = 0,
    threshold: ArrayLike | None = None,
    alpha: ArrayLike = 0.1,
    variance: ArrayLike = 1.0,
    unlabelled_variance: ArrayLike | None = None,
    assignment: str = "soft",
    compare_with: str = "clusters",
    passes: int = 1,
    prior: Prior | None = None,
) -> Clusters:
    """Clusters points with any share of labels, and chooses the number of clusters itself.

    Each class starts as one cluster at its mean. Then the labelled points are visited in order,
    and after them the unlabelled ones. A point opens a cluster with its own label if its squared
    distance exceeds λ to every cluster that it may join: those of its class, or all if it has no
    label. Last, the means are rebuilt from the assignments, and emptied clusters are dropped.

    Creation and assignment are constants to the gradient. It reaches the points through
    `Clusters.means`, and the two variances through `Clusters.variances`.

    Args:
        points: Shape `[n, d]`.
        labels: Each point's class from 0 to `way - 1`, or -1. None leaves all unlabelled.
        mask: Which points are real. Padding may hold anything.
        capacity: How many clusters may open beside the classes' first ones; static. One pass
            never opens more than `n`. See `Clusters.overflow` and `with_enough_capacity`.
        way: The number of classes; static.
        threshold: λ. None takes `creation_threshold` of the class means, with σ the mean of the
            two variances if any point is unlabelled. Without classes it must be given.
        alpha: α in that formula.
        variance: σ_l, the variance of labelled clusters.
        unlabelled_variance: σ_u, that of unlabelled clusters. None takes `variance`.
        assignment: "soft" shares each point by Gaussian density (hard-soft). "hard" gives it to
            the nearest cluster at the time of its visit (hard-hard); the variances then only set
            λ, and the clusters score by squared distance.
        compare_with: What a labelled point must be far from to open a cluster: all "clusters" of
            its class, as in the paper, or only the "class-mean", as in the authors' code.
        passes: How often to repeat creation, assignment and the update of the means; static.
        prior: Earlier evidence on the classes.
    """
    unlabelled_variance = variance if unlabelled_variance is None else unlabelled_variance
    require_positive(alpha=alpha, variance=variance, unlabelled_variance=unlabelled_variance)
    checked = as_points(points, labels, mask, way, variance, unlabelled_variance)
    require_slots(checked, way, capacity)
    require_count(1, passes=passes)
    require_finite_prior(prior)
    require_choice("assignment", assignment, ("soft", "hard"))
    require_choice("compare_with", compare_with, COMPARISONS)
    _require_threshold(threshold, way)
    return _dp_means(
        checked,
        prior,
        threshold,
        alpha,
        (variance, unlabelled_variance),
        way=way,
        capacity=capacity,
        soft=assignment == "soft",
        class_mean_only=compare_with == "class-mean",
        passes=passes,
    )


def _require_threshold(threshold: ArrayLike | None, way: int) -> None:
    if threshold is None:
        if not way:
            raise InputError("Without classes, λ cannot be estimated. Pass `threshold`.")
    elif np.ndim(threshold):
        raise InputError("threshold must be one number. To try several, use jax.vmap.")
    elif not is_traced(threshold):
        require_at_least(0, threshold=np.asarray(threshold).item())


@partial(jax.jit, static_argnames=("way", "capacity", "soft", "class_mean_only", "passes"))
def _dp_means(
    points: Points,
    prior: Prior | None,
    threshold: Array | None,
    alpha: Array,
    variances: tuple[Array, Array],
    *,
    way: int,
    capacity: int,
    soft: bool,
    class_mean_only: bool,
    passes: int,
) -> Clusters:
    start = class_clusters(points, way=way, capacity=capacity, prior=prior)
    if threshold is None:
        has_unlabelled = jnp.any(points.mask & (points.labels == UNLABELLED))
        variance = jnp.where(has_unlabelled, (variances[0] + variances[1]) / 2, variances[0])
        threshold = creation_threshold(start.means, start.mask, alpha=alpha, variance=variance)
    labelled, unlabelled = variances if soft else (_HARD_VARIANCE, _HARD_VARIANCE)

    def one_pass(_: int, clusters: Clusters) -> Clusters:
        clusters = open_clusters(clusters, points, threshold, class_mean_only=class_mean_only)
        by_label = jnp.where(clusters.labels == UNLABELLED, unlabelled, labelled)
        clusters = replace(clusters, variances=by_label.astype(points.values.dtype))
        return (soft_update if soft else hard_update)(clusters, points, prior)

    if passes == 1:
        return drop_empty(one_pass(0, start))
    return drop_empty(jax.lax.fori_loop(0, passes, one_pass, start))
