"""`dp_means`: checking its arguments and choosing λ and σ, for `algorithm_1` in algorithm.py."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from anyway_jax.clustering import measuring
from anyway_jax.clustering.algorithm import algorithm_1, creation_threshold
from anyway_jax.clustering.clusters import (
    Clusters,
    Prior,
    in_capacity,
    require_finite_prior,
    require_slots,
)
from anyway_jax.clustering.means import (
    class_clusters,
    drop_empty,
    hard_update,
    soft_update,
)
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

_PASSES_WITHOUT_CLASSES = 5


def dp_means(
    points: ArrayLike,
    labels: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    capacity: int | None = None,
    way: int = 0,
    threshold: ArrayLike | None = None,
    alpha: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    unlabelled_variance: ArrayLike | None = None,
    assignment: str = "soft",
    compare_with: str = "clusters",
    passes: int | None = None,
    prior: Prior | None = None,
) -> Clusters:
    """Clusters points with any share of labels, and chooses the number of clusters itself.

    Each class starts as one cluster. Then the labelled points are visited in order, and after
    them the unlabelled ones. A point opens a cluster with its own label if its squared distance
    exceeds λ to every cluster that it may join: those of its class, or all if it has no label.
    Last, the means are rebuilt from the assignments, and emptied clusters are dropped.

    λ and σ are measured on the points unless you give them, so their units do not matter.

    Creation and assignment are constants to the gradient. It reaches the points through
    `Clusters.means`, and the variances through `Clusters.variances`.

    λ and the variances may be traced, so `vmap` can try many at once. Values are checked only where
    they are known: a point is refused if it holds NaN, or is so large that squared distances could
    overflow. Under tracing, a label outside -1 to `way - 1` makes its point padding, and a point
    that finds no free slot joins the existing clusters and sets `Clusters.overflow`.

    Args:
        points: Shape `[n, d]`.
        labels: Each point's class from 0 to `way - 1`, or -1. None leaves all unlabelled.
        mask: Which points are real. Padding may hold anything.
        capacity: How many clusters may open beside the classes' first ones; static. None makes
            room for as many as do open, or under tracing for `n`. See `Clusters.overflow`.
        way: The number of classes; static.
        threshold: λ.
        alpha: α. It makes λ the paper's `creation_threshold` of the class means. There σ is 1
            unless given, and the mean of the two variances if any point is unlabelled.
        variance: σ_l, the variance of labelled clusters.
        unlabelled_variance: σ_u, that of unlabelled clusters. It needs `variance` or `alpha`.
        assignment: "soft" shares each point by Gaussian density (hard-soft). "hard" gives it to
            the nearest cluster at the time of its visit (hard-hard); given variances then only
            enter the paper's λ.
        compare_with: What a labelled point must be far from to open a cluster: all "clusters" of
            its class, as in the paper, or only the "class-mean", as in the authors' code.
        passes: How often to repeat creation, assignment and the update of the means; static.
            None is 1, or 5 with neither classes nor a given λ.
        prior: Earlier evidence on the classes.

    Examples:
        >>> from anyway_jax.clustering import dp_means
        >>> clusters = dp_means([[0.0], [1.0], [9.0], [10.0]])
        >>> clusters.assignments.tolist(), clusters.means[clusters.mask].round(2).tolist()
        ([0, 0, 1, 1], [[0.5], [9.5]])
    """
    variance = 1.0 if variance is None and alpha is not None else variance
    if variance is None and unlabelled_variance is not None:
        raise InputError("unlabelled_variance needs `variance`. Give both, or have both measured.")
    require_positive(alpha=alpha, variance=variance, unlabelled_variance=unlabelled_variance)
    checked = as_points(points, labels, mask, way, variance, unlabelled_variance)
    require_slots(checked, way, capacity)
    require_finite_prior(prior)
    require_choice("assignment", assignment, ("soft", "hard"))
    require_choice("compare_with", compare_with, COMPARISONS)
    _require_threshold(threshold, alpha, way)
    if passes is None:
        passes = 1 if way or threshold is not None else _PASSES_WITHOUT_CLASSES
    require_count(1, passes=passes)
    if threshold is None and not way:
        threshold = measuring.threshold_without_labels(checked)
    options = {"way": way, "soft": assignment == "soft", "passes": passes}
    options["class_mean_only"] = compare_with == "class-mean"
    if threshold is None and alpha is None:
        cluster = partial(
            measuring.measured_dp_means, checked, prior, variance, unlabelled_variance
        )
    else:
        cluster = partial(
            _dp_means, checked, prior, threshold, alpha, variance, unlabelled_variance
        )
    return in_capacity(partial(cluster, **options), capacity, checked)


def _require_threshold(threshold: ArrayLike | None, alpha: ArrayLike | None, way: int) -> None:
    if threshold is None:
        if alpha is not None and not way:
            raise InputError("The paper's λ needs classes. Leave `alpha` out, or pass `threshold`.")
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
    sigma_l: Array | None,
    sigma_u: Array | None,
    *,
    way: int,
    capacity: int,
    soft: bool,
    class_mean_only: bool,
    passes: int,
) -> Clusters:
    """With a given λ, or the paper's."""
    start = class_clusters(points, way=way, capacity=capacity, prior=prior)
    measured = sigma_l is None
    sigma_l = measuring.variance_at(threshold, points) if sigma_l is None else sigma_l
    sigma_u = sigma_l if sigma_u is None else sigma_u
    if threshold is None:
        has_unlabelled = jnp.any(points.mask & (points.labels == UNLABELLED))
        variance = jnp.where(has_unlabelled, (sigma_l + sigma_u) / 2, sigma_l)
        threshold = creation_threshold(start.means, start.mask, alpha=alpha, variance=variance)
    variances = (sigma_l, sigma_u) if soft or measured else (_HARD_VARIANCE, _HARD_VARIANCE)

    clusters = algorithm_1(
        start,
        points,
        threshold=threshold,
        variances=variances,
        update=partial(soft_update if soft else hard_update, prior=prior),
        passes=passes,
        class_mean_only=class_mean_only,
    )
    return drop_empty(clusters, must_win=measured)
