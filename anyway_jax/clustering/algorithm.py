"""BANDE's Algorithm 1, up to its loss: DP-means (Kulis and Jordan, 2012) with any share of labels.

`dp_means` checks its arguments, chooses λ and σ, and calls `algorithm_1`.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from anyway_jax.chunks import scan_chunks
from anyway_jax.clustering.clusters import Clusters, squared_distances
from anyway_jax.clustering.means import may_join, with_variances
from anyway_jax.clustering.points import UNLABELLED, Points, as_points, only, require_positive
from anyway_jax.records import record


def algorithm_1(
    clusters: Clusters,
    points: Points,
    *,
    threshold: ArrayLike,
    variances: tuple[ArrayLike, ArrayLike],
    update: Callable[[Clusters, Points], Clusters],
    passes: int = 1,
    class_mean_only: bool = False,
    settled: Bool[Array, " n"] | None = None,
) -> Clusters:
    """Opens a cluster at each point that is beyond λ from all that it may join; moves the means.

    Args:
        clusters: One for each class, as `class_clusters` makes them, and empty slots.
        points: The labelled and the unlabelled embeddings, S ∪ U.
        threshold: λ, such as `creation_threshold`.
        variances: σ_l and σ_u.
        update: UPDATEASSIGNMENTS and the new means: `soft_update` or `hard_update`.
        passes: How often to do all this. The paper does it once.
        class_mean_only: Whether a labelled point sees only the first cluster of its class.
        settled: The points that open no cluster, since `clusters` has placed them already.
    """
    visited = points if settled is None else only(points, ~settled)

    def one_pass(_: int, before: Clusters) -> Clusters:
        opened = open_clusters(before, visited, threshold, class_mean_only=class_mean_only)
        slots = jnp.where(visited.mask, opened.assignments, before.assignments)
        return update(with_variances(replace(opened, assignments=slots), *variances), points)

    return (
        one_pass(0, clusters) if passes == 1 else jax.lax.fori_loop(0, passes, one_pass, clusters)
    )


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


def open_clusters(
    clusters: Clusters, points: Points, threshold: ArrayLike, *, class_mean_only: bool = False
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


@record
class _Visit:
    """How far the pass has come through one block."""

    nearest: Int[Array, " n"]
    distance: Float[Array, " n"]
    waiting: Bool[Array, " n"]
    opened: Bool[Array, " n"]
    next_slot: Int[Array, ""]


def _visit_block(
    clusters: Clusters, block: Points, threshold: ArrayLike, class_mean_only: bool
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
