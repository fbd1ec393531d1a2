"""DP-means (Kulis and Jordan, 2012) for labelled and unlabelled points: BANDE's Algorithm 1."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from anyway_jax.chunks import scan_chunks
from anyway_jax.clustering.clusters import (
    Clusters,
    Prior,
    require_finite_prior,
    require_slots,
    squared_distances,
)
from anyway_jax.clustering.means import (
    class_clusters,
    drop_empty,
    hard_update,
    may_join,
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
from anyway_jax.records import record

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

    Examples:
        With ρ = 2, σ = 1 and α = 0.1, that is 2 ln 10 + ln 3:

        >>> from anyway_jax.clustering import creation_threshold
        >>> round(float(creation_threshold([[0.0], [2.0]], alpha=0.1, variance=1.0)), 2)
        5.7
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

    Examples:
        >>> from anyway_jax.clustering import dp_means
        >>> clusters = dp_means([[0.0], [1.0], [9.0], [10.0]], threshold=4.0, capacity=4)
        >>> clusters.assignments.tolist(), clusters.means[clusters.mask].tolist()
        ([0, 0, 1, 1], [[0.5], [9.5]])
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


@record
class _Visit:
    """How far the pass has come through one block."""

    nearest: Int[Array, " n"]
    distance: Float[Array, " n"]
    waiting: Bool[Array, " n"]
    opened: Bool[Array, " n"]
    next_slot: Int[Array, ""]


def open_clusters(
    clusters: Clusters, points: Points, threshold: Array, *, class_mean_only: bool
) -> Clusters:
    """Visits the labelled points in order, then the unlabelled ones. No gradient passes.

    Each point is assigned to the cluster that it opens, or to the nearest at the time of its visit.
    With `class_mean_only`, a labelled point sees only its class's first cluster.

    No mean moves during this pass. So one matrix product settles a chunk of points against the
    clusters from before, and a loop jumps from each point that opens a cluster to the next.
    """
    clusters, points, threshold = jax.lax.stop_gradient((clusters, points, threshold))
    order = jnp.argsort(points.labels == UNLABELLED, stable=True)

    def visit(clusters: Clusters, block: Points) -> tuple[Clusters, Array]:
        done = _visit_block(clusters, block, threshold, class_mean_only)
        return _with_opened(clusters, block, done), done.nearest

    clusters, nearest = scan_chunks(visit, clusters, jax.tree.map(lambda x: x[order], points))
    return replace(clusters, assignments=jnp.zeros_like(nearest).at[order].set(nearest))


def _visit_block(
    clusters: Clusters, block: Points, threshold: Array, class_mean_only: bool
) -> _Visit:
    rows = jnp.arange(len(block.mask))

    def can_open(visit: _Visit) -> Array:
        return jnp.any(visit.waiting) & (visit.next_slot < len(clusters.mask))

    def open_next(visit: _Visit) -> _Visit:
        row = jnp.argmax(visit.waiting)
        distance = jnp.sum((block.values - block.values[row][None]) ** 2, 1)
        same_class = (block.labels == block.labels[row]) & (not class_mean_only)
        sees = block.mask & (rows > row) & ((block.labels == UNLABELLED) | same_class)
        moves = (rows == row) | (sees & (distance < visit.distance))
        return _Visit(
            nearest=jnp.where(moves, visit.next_slot, visit.nearest),
            distance=jnp.where(moves, distance, visit.distance),
            waiting=visit.waiting & (rows > row) & (~sees | (distance > threshold)),
            opened=visit.opened | (rows == row),
            next_slot=visit.next_slot + 1,
        )

    nearest, distance = _nearest_so_far(clusters, block, class_mean_only)
    start = _Visit(
        nearest=nearest,
        distance=distance,
        # A point with no cluster to join opens one even at λ = ∞.
        waiting=block.mask & ((distance > threshold) | (nearest < 0)),
        opened=jnp.zeros_like(block.mask),
        next_slot=clusters.way + jnp.sum(clusters.mask[clusters.way :], dtype=jnp.int32),
    )
    return jax.lax.while_loop(can_open, open_next, start)


def _nearest_so_far(
    clusters: Clusters, block: Points, class_mean_only: bool
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    allowed = may_join(block, clusters)
    if class_mean_only:
        first = jnp.arange(len(clusters.mask)) < clusters.way
        allowed &= (block.labels == UNLABELLED)[:, None] | first[None]
    distances = squared_distances(block.values, clusters.means, clusters.mask)
    nearest = jnp.argmin(jnp.where(allowed, distances, jnp.inf), 1).astype(jnp.int32)
    # Subtract for the comparison with λ: the product leaves rounding errors, even for duplicates.
    distance = jnp.sum((block.values - clusters.means[nearest]) ** 2, 1)
    found = jnp.any(allowed, 1)
    return jnp.where(found, nearest, -1), jnp.where(found, distance, jnp.inf)


def _with_opened(clusters: Clusters, block: Points, visit: _Visit) -> Clusters:
    slots = jnp.where(visit.opened, visit.nearest, len(clusters.mask))
    return replace(
        clusters,
        means=clusters.means.at[slots].set(block.values, mode="drop"),
        labels=clusters.labels.at[slots].set(block.labels, mode="drop"),
        mask=clusters.mask.at[slots].set(True, mode="drop"),
        overflow=clusters.overflow | jnp.any(visit.waiting),
    )
