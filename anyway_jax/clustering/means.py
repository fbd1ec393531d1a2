"""Means from assignments. Assignments are constants, so gradients reach the points alone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from anyway_jax.chunks import scan_chunks
from anyway_jax.clustering.clusters import Clusters, Prior, cluster_logits
from anyway_jax.clustering.points import UNLABELLED, Points, as_points
from anyway_jax.errors import InputError

MIN_COUNT = 1e-3
"""A cluster with no more than this share of a point has lost its points."""

Totals = tuple[Float[Array, "slots d"], Float[Array, " slots"]]
"""The weighted sum of each cluster's points, and the sum of the weights."""


def class_means(
    points: ArrayLike, labels: ArrayLike, mask: ArrayLike | None = None, *, way: int
) -> tuple[Float[Array, "way d"], Float[Array, " way"]]:
    """Each class's mean and its number of points. A class without any has the mean 0.

    Examples:
        >>> from anyway_jax.clustering import class_means
        >>> means, counts = class_means([[0.0], [2.0], [9.0], [50.0]], [0, 0, 1, -1], way=2)
        >>> means.tolist(), counts.tolist()
        ([[1.0], [9.0]], [2.0, 1.0])
    """
    clusters = class_clusters(as_points(points, labels, mask, way), way=way)
    return clusters.means, clusters.counts


def class_clusters(
    points: Points, *, way: int, capacity: int = 0, prior: Prior | None = None
) -> Clusters:
    """One cluster of variance 1 at each class's mean, followed by `capacity` empty slots."""
    slots = jnp.arange(way + capacity, dtype=jnp.int32)
    sums, counts = _hard_totals(points, points.labels, _prior_totals(points, way, capacity, prior))
    return Clusters(
        way=way,
        means=sums / jnp.where(counts > 0, counts, 1)[:, None],
        labels=jnp.where(slots < way, slots, UNLABELLED),
        variances=jnp.ones_like(counts),
        counts=counts,
        log_weights=jnp.zeros_like(counts),
        mask=counts > 0,
        assignments=points.labels,
        overflow=jnp.array(False),
    )


def hard_update(clusters: Clusters, points: Points, prior: Prior | None = None) -> Clusters:
    """Moves each cluster to the mean of the points that are assigned to it."""
    start = _prior_totals(points, clusters.way, len(clusters.mask) - clusters.way, prior)
    return _moved(clusters, _hard_totals(points, clusters.assignments, start))


def soft_update(
    clusters: Clusters, points: Points, prior: Prior | None = None, trust: Array | None = None
) -> Clusters:
    """Shares each point among the clusters open to it, and moves those to their weighted means.

    This is Algorithm 1's UPDATEASSIGNMENTS, z ∝ N(x; μ, σ), and its μ = Σ z x / Σ z.
    If `trust` is given, an unlabelled point counts for only that much of a labelled one.
    """
    fixed = jax.lax.stop_gradient(clusters)

    def add(totals: Totals, block: Points) -> tuple[Totals, Array]:
        allowed = may_join(block, fixed)
        logits = cluster_logits(fixed, jax.lax.stop_gradient(block.values))
        logits = jnp.where(allowed, logits, jnp.finfo(logits.dtype).min)
        shares = jnp.where(allowed, jax.nn.softmax(logits), 0)
        if trust is not None:
            shares *= jnp.where(block.labels == UNLABELLED, trust, 1)[:, None]
        sums = totals[0] + jnp.matmul(shares.T, block.values, precision="highest")
        best = jnp.where(jnp.any(allowed, 1), jnp.argmax(logits, 1), -1).astype(jnp.int32)
        return (sums, totals[1] + jnp.sum(shares, 0)), best

    start = _prior_totals(points, clusters.way, len(clusters.mask) - clusters.way, prior)
    totals, assignments = scan_chunks(add, start, points)
    return _moved(replace(clusters, assignments=assignments), totals)


def may_join(points: Points, clusters: Clusters) -> Bool[Array, "n slots"]:
    """A labelled point may join its class's clusters, an unlabelled one any, and padding none."""
    labels = points.labels[:, None]
    fits = (labels == UNLABELLED) | (labels == clusters.labels[None])
    return fits & points.mask[:, None] & clusters.mask[None]


def with_variances(clusters: Clusters, labelled: ArrayLike, unlabelled: ArrayLike) -> Clusters:
    """Gives the clusters σ_l or σ_u, by whether they have a label."""
    variances = jnp.where(clusters.labels == UNLABELLED, unlabelled, labelled)
    return replace(clusters, variances=variances.astype(clusters.means.dtype))


def drop_empty(clusters: Clusters, *, must_win: bool = False) -> Clusters:
    """Frees the slots of the clusters that have lost their points.

    With `must_win`, shares alone keep only a class's first cluster, which may rest on a prior.
    """
    wins = _sum_by_slot(jnp.ones_like(clusters.assignments), clusters.assignments, clusters.mask)
    shared = clusters.counts > MIN_COUNT
    if must_win:
        shared &= jnp.arange(len(shared)) < clusters.way
    return replace(clusters, mask=clusters.mask & (shared | (wins > 0)))


def _moved(clusters: Clusters, totals: Totals) -> Clusters:
    sums, counts = totals
    occupied = (counts > MIN_COUNT)[:, None]
    means = sums / jnp.where(occupied, counts[:, None], 1)
    unmoved = jax.lax.stop_gradient(clusters.means)
    return replace(clusters, means=jnp.where(occupied, means, unmoved), counts=counts)


def _sum_by_slot(values: Array, slots: Int[Array, " n"], like: Array) -> Array:
    return jax.ops.segment_sum(values, slots, len(like))  # which leaves out the slot -1


def _hard_totals(points: Points, slots: Int[Array, " n"], start: Totals) -> Totals:
    sums, counts = start
    return (
        sums + _sum_by_slot(points.values, slots, counts),
        counts + _sum_by_slot(points.mask.astype(counts.dtype), slots, counts),
    )


def _prior_totals(points: Points, way: int, capacity: int, prior: Prior | None) -> Totals:
    dimensions, dtype = points.values.shape[1], points.values.dtype
    sums, counts = jnp.zeros((way + capacity, dimensions), dtype), jnp.zeros(way + capacity, dtype)
    if prior is None:
        return sums, counts
    if prior.means.shape != (way, dimensions) or prior.counts.shape != (way,):
        raise InputError(
            f"The prior needs means of shape {(way, dimensions)} and counts of shape {(way,)}, "
            f"but has {prior.means.shape} and {prior.counts.shape}."
        )
    weights = prior.counts.astype(dtype)
    known = jnp.where(weights[:, None] > 0, prior.means.astype(dtype), 0)
    return sums.at[:way].set(weights[:, None] * known), counts.at[:way].set(weights)
