"""λ and σ from the points themselves, so that DP-means suits any features, in any units.

Every distance is squared. The constants were chosen on DINOv2's features of the validation classes
of Cars and mini-ImageNet, on embeddings of Omniglot's, and on scikit-learn's digits. Each measure
uses at most 1,024 points.

- Labelled points: five values of λ are tried, from ∞ down to the median distance to the nearest
  classmate, and each classifies the labelled points, leaving one out at a time (`_looks`).
- Unlabelled points beside them: λ = a^⅓ b^⅔. Here a is the lower quartile of their distances to the
  nearest class, and b the mean distance from a labelled point to the nearest other class. Beside k
  labels for each class, an unlabelled point weighs 1/k (`for_unlabelled`).
- Unlabelled points alone: the best of 24 values by the silhouette (`threshold_without_labels`).

Clusters score with σ = b / 20, or λ / 20 without classes.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.chunks import map_chunks
from anyway_jax.clustering.algorithm import algorithm_1
from anyway_jax.clustering.clusters import Clusters, Prior, assign, squared_distances
from anyway_jax.clustering.means import (
    class_clusters,
    drop_empty,
    hard_update,
    soft_update,
    with_variances,
)
from anyway_jax.clustering.points import UNLABELLED, Points, evenly_spaced, only

_SAMPLE = 1024
_SAME = 1e-12
"""Points are one if their distance is below this share of the usual one."""

_LOOKS = (2.0, 1.4, 1.0)
"""Candidates for λ, in units of the distance from a labelled point to its nearest classmate."""
_STANDARD_ERRORS = 1.5
_RUNGS = 12
_CLEAN = 0.65
"""No part of a Gaussian has such a silhouette beside the other parts."""
_SHARING = 0.15, 0.25
"""σ for sharing labelled points, and unlabelled ones, in units of their distance from a class."""
_SCORING = 0.05
"""σ for scoring, in units of the distance between clusters."""
_NEARER, _SPARING = 0.4, 0.18
"""The most that an unlabelled cluster's σ is of a class's, and how near labels narrow it."""
_WIDENING = 2.0


@partial(jax.jit, static_argnames=("way", "capacity", "soft", "class_mean_only", "passes"))
def measured_dp_means(
    points: Points,
    prior: Prior | None,
    sigma_l: Array | None,
    sigma_u: Array | None,
    *,
    way: int,
    capacity: int,
    soft: bool,
    class_mean_only: bool,
    passes: int,
) -> Clusters:
    """`algorithm_1` on the labelled points, and then on the unlabelled, each with a measured λ."""
    labelled = only(points, points.labels != UNLABELLED)
    unlabelled = only(points, points.labels == UNLABELLED)
    sample = _sample(labelled)
    start = class_clusters(labelled, way=way, capacity=capacity, prior=prior)
    looks = _looks(*jax.lax.stop_gradient((start, labelled, prior)), class_mean_only)

    threshold, sharing, trust = for_unlabelled(looks, points)
    sharing = jnp.where(jnp.any(unlabelled.mask), sharing, looks.variances[0])
    sharing = sharing if sigma_l is None else sigma_l

    def update(clusters: Clusters, points: Points) -> Clusters:
        if not soft:
            return hard_update(clusters, points, prior)
        shared = soft_update(clusters, points, prior, trust)
        # Shares would blur the unlabelled clusters, which have no label to hold them.
        whole, loose = hard_update(shared, points, prior), shared.labels == UNLABELLED
        return replace(
            shared,
            means=jnp.where(loose[:, None], whole.means, shared.means),
            counts=jnp.where(loose, whole.counts, shared.counts),
        )

    clusters = algorithm_1(
        looks,
        points,
        threshold=threshold,
        variances=(sharing, sharing),
        update=update,
        passes=passes,
        settled=labelled.mask,
    )
    clusters = drop_empty(clusters, must_win=True)
    if sigma_l is None:
        sigma_l = scoring_variance(clusters, points)
    if sigma_u is not None:
        return with_variances(clusters, sigma_l, sigma_u)
    clusters = _wary(with_variances(clusters, sigma_l, sigma_l), sample)
    slots = assign(*jax.lax.stop_gradient((clusters, points.values)))
    slots = jnp.where(unlabelled.mask, slots, clusters.assignments)
    return drop_empty(replace(clusters, assignments=slots), must_win=True)


def for_unlabelled(classes: Clusters, points: Points) -> tuple[Array, Array, Array]:
    """Their λ beside these labelled clusters, the σ that shares them, and the weight of each."""
    classes, points = jax.lax.stop_gradient((classes, points))
    labelled = only(points, points.labels != UNLABELLED)
    pile = _sample(only(points, points.labels == UNLABELLED))
    between = _between_classes(classes, _sample(labelled), points)
    within = _quantile(jnp.min(_distances(pile, classes), 1), pile.mask, 0.25)
    within = jnp.clip(within, _SAME * between, between)
    # Beside k labels, the unlabelled points of a class can add little, and strangers can harm.
    shots = jnp.sum(labelled.mask) / jnp.maximum(jnp.sum(classes.mask[: classes.way]), 1)
    trust = 1 / jnp.maximum(shots, 1).astype(between.dtype)
    return between * jnp.cbrt(within / between), _SHARING[1] * within, trust


def _looks(start: Clusters, points: Points, prior: Prior | None, class_mean_only: bool) -> Clusters:
    """The labelled points' clusters, under the λ that classifies them best, each one left out.

    A class starts at its most typical point, since the mean of two looks lies near neither.
    The class means give way only to a clear gain, or to looks so far apart that they cost nothing.
    """
    rows, real = evenly_spaced(points.mask, _SAMPLE)
    sample, spread = _sample(points), spread_of(points)
    classmates = _nearest_classmates(points, rows)
    real &= jnp.isfinite(classmates) & (classmates > _SAME * spread)  # A copy would vouch for it.
    unit = _quantile(classmates, real, 0.5)
    real &= start.counts[sample.labels] > 2  # Of two, the one that is left in is the mean.
    far_apart = jnp.maximum(2 * unit, (unit + spread) / 2)
    typical = replace(start, means=start.means.at[: start.way].set(_typical(start, points)))
    sharing = _SHARING[0] * jnp.minimum(unit, spread)

    def trial(threshold: Array) -> tuple[Clusters, Array]:
        found = algorithm_1(
            typical,
            points,
            threshold=threshold,
            variances=(sharing, sharing),
            update=partial(hard_update, prior=prior),
            class_mean_only=class_mean_only,
        )
        nearest = jnp.argmin(_left_out(sample, found.assignments[rows], found), 1)
        return found, found.labels[nearest] == sample.labels

    thresholds = jnp.stack([far_apart, jnp.inf, *(times * unit for times in _LOOKS)])
    found, right = jax.lax.map(trial, thresholds)
    gains = right.astype(unit.dtype) - right[1][None]
    error = jnp.std(gains, 1, where=real[None]) / jnp.sqrt(jnp.sum(real))
    sure = jnp.mean(gains, 1, where=real[None]) - _STANDARD_ERRORS * error.at[0].set(0)
    best = jnp.where(jnp.any(real), jnp.argmax(sure), 1)
    return jax.tree.map(lambda stacked: stacked[best], found)


def _nearest_classmates(points: Points, rows: Array) -> Float[Array, " rows"]:
    """Each of those rows' distance to the nearest other point with its label."""

    def nearest(some: Array) -> Array:
        distances = squared_distances(points.values[some], points.values, points.mask)
        others = points.mask[None] & (some[:, None] != jnp.arange(len(points.mask))[None])
        peers = others & (points.labels[some, None] == points.labels[None])
        closest = jnp.argmin(jnp.where(peers, distances, jnp.inf), 1)
        exact = jnp.sum((points.values[some] - points.values[closest]) ** 2, 1)
        return jnp.where(jnp.any(peers, 1), exact, jnp.inf)

    return map_chunks(nearest, rows, max(16, 2**20 // len(points.mask)))


def _typical(classes: Clusters, points: Points) -> Float[Array, "way d"]:
    """Each class's point that is nearest to its mean, and the first of two."""
    own = jnp.sum((points.values - classes.means[points.labels]) ** 2, 1)
    least = jax.ops.segment_min(own, points.labels, classes.way)
    rows = jnp.where(own <= 1.001 * least[points.labels], jnp.arange(len(own)), len(own))
    first = jax.ops.segment_min(rows, points.labels, classes.way)
    return jnp.where(
        (first < len(own))[:, None], points.values[first], classes.means[: classes.way]
    )


def _left_out(sample: Points, slots: Array, clusters: Clusters) -> Float[Array, "n slots"]:
    """The distances from points to the means, as those would be without the point."""
    counts = clusters.counts[slots]
    growth = jnp.where(counts > 1, (counts / (counts - 1)) ** 2, jnp.inf)
    distances, own = (
        _distances(sample, clusters),
        slots[:, None] == jnp.arange(len(clusters.mask))[None],
    )
    return jnp.where(own, jnp.maximum(distances, 1e-30) * growth[:, None], distances)


def scoring_variance(clusters: Clusters, points: Points) -> Float[Array, ""]:
    """The σ under which the classes' probabilities are about right."""
    labelled = _sample(only(points, points.labels != UNLABELLED))
    return _SCORING * _between_classes(clusters, labelled, points)


def _between_classes(clusters: Clusters, sample: Points, points: Points) -> Float[Array, ""]:
    """How far a labelled point lies from the nearest other class, or else from any point."""
    others = (clusters.labels != UNLABELLED)[None] & (
        clusters.labels[None] != sample.labels[:, None]
    )
    nearest = jnp.min(jnp.where(others, _distances(sample, clusters), jnp.inf), 1)
    real, spread = sample.mask & jnp.isfinite(nearest), spread_of(points)
    capped = jnp.minimum(nearest, 10 * _quantile(nearest, real, 0.5))  # against outliers
    mean = jnp.sum(jnp.where(real, capped, 0)) / jnp.maximum(jnp.sum(real), 1)
    return jnp.where(mean > _SAME * spread, mean, spread)


def _wary(clusters: Clusters, labelled: Points) -> Clusters:
    """Lets an unlabelled cluster win only the points that are much nearer to it than to any class.

    Such a cluster may be one more look of a class. The nearer a labelled point comes to it, the
    likelier that is, and the narrower it becomes.
    """
    loose = clusters.labels == UNLABELLED
    distances = jax.lax.stop_gradient(_distances(labelled, clusters))
    to_class = jnp.min(jnp.where(loose[None], jnp.inf, distances), 1, keepdims=True)
    ratios = jnp.where(labelled.mask[:, None] & (to_class > 0), distances / to_class, jnp.inf)
    share = jnp.where(loose, jnp.clip(_SPARING * jnp.min(ratios, 0), 1e-3, _NEARER), 1)
    return replace(
        clusters,
        variances=share * clusters.variances,
        log_weights=clusters.means.shape[1] / 2 * jnp.log(share),  # Its peak is no higher for that.
    )


@jax.jit
def threshold_without_labels(points: Points) -> Float[Array, ""]:
    """The λ under which a sample's clusters have the best silhouette.

    One ladder of candidates spans all distances, and a second the best rung's neighbourhood. It is
    infinite if a single Gaussian would cluster nearly as well.
    """
    sample, spread = jax.lax.stop_gradient((_sample(points), spread_of(points)))
    start = class_clusters(sample, way=0, capacity=len(sample.mask) // 2 + 1)

    def silhouette(points: Points, threshold: Array) -> Array:
        steps: Any = {"variances": (1.0, 1.0), "update": hard_update, "passes": 3}
        return _silhouette(points, algorithm_1(start, points, threshold=threshold, **steps))

    def narrow(_: int, ends: Array) -> Array:
        ladder = jnp.linspace(ends[0], ends[1], _RUNGS)
        scores = jax.lax.map(partial(silhouette, sample), jnp.exp(ladder))
        best = scores >= jnp.max(scores) - 1e-4
        # Of rungs that give the same clusters, a middle one leaves room for the other points.
        rung = jnp.argmax(jnp.cumsum(best) > 0.6 * jnp.sum(best))
        reach = jnp.where(jnp.sum(best) > 2, 0, ladder[1] - ladder[0])
        return ladder[rung] + jnp.array([-1, 1]) * reach

    neighbours = _nearest_classmates(sample, jnp.arange(len(sample.mask)))
    least = jnp.minimum(_quantile(neighbours, sample.mask & (neighbours > 0), 0.5), spread / 4)
    best = jnp.exp(
        jnp.mean(jax.lax.fori_loop(0, 2, narrow, jnp.log(jnp.stack([least, 3 * spread]))))
    )
    blob = _as_one_gaussian(sample)

    def scores(trial: tuple[Array, Array]) -> Array:
        values = jnp.where(trial[0], sample.values, blob.values)
        return silhouette(replace(sample, values=values), trial[1] * best)

    found = jax.lax.map(scores, (jnp.arange(5) == 0, jnp.array([1, 0.7, 0.85, 1, 1.2])))
    by_chance = 1.15 * jnp.max(found[1:]) + 0.4 / jnp.sqrt(jnp.sum(sample.mask))
    return jnp.where(found[0] > jnp.minimum(by_chance, 1), best, jnp.inf)


def _as_one_gaussian(points: Points) -> Points:
    """Random points with the same covariance, whatever the padding."""
    count, real = len(points.mask), jnp.maximum(jnp.sum(points.mask), 1)
    ranks = jnp.cumsum(points.mask) - 1
    draws = jax.random.normal(jax.random.key(0), (_SAMPLE, _SAMPLE), points.values.dtype)
    weights = draws[:count, :count][ranks][:, ranks] / jnp.sqrt(real)
    return only(replace(points, values=weights @ _centred(points)), points.mask)


def _silhouette(points: Points, clusters: Clusters) -> Float[Array, ""]:
    """Rousseeuw's score, from root mean squares of distances. A point on its own scores 0.

    If every cluster is clean, their number is added, so that groups of them do not win. Very many
    add only 1, since they may be near-duplicates inside larger clusters.
    """
    slots, counts = clusters.assignments, clusters.counts
    own = jnp.sum((points.values - clusters.means[slots]) ** 2, 1)
    scatter = jax.ops.segment_sum(own, slots, len(counts)) / jnp.maximum(counts, 1)
    inside = (own + scatter[slots]) * counts[slots] / jnp.maximum(counts[slots] - 1, 1)
    distances = _distances(points, clusters) + jnp.where(counts > 1, scatter, jnp.inf)[None]
    outside = jnp.min(
        jnp.where(slots[:, None] == jnp.arange(len(counts))[None], jnp.inf, distances), 1
    )
    a, b = jnp.sqrt(inside), jnp.sqrt(outside)
    counted = points.mask & (counts[slots] > 1) & jnp.isfinite(b) & (b > 0)
    scores = jnp.where(counted, (b - a) / jnp.maximum(a, b), 0)
    clean = jnp.all(jax.ops.segment_sum(scores, slots, len(counts)) >= _CLEAN * counts)
    number, real = jnp.sum(counts > 0), jnp.sum(points.mask)
    return jnp.sum(scores) / real + clean * jnp.where(number**2 <= 2 * real, number, 1)


def variance_at(threshold: Any, points: Points) -> Float[Array, ""]:
    """The σ that goes with a λ: narrow, so that clusters do not draw each other's points."""
    spread = jax.lax.stop_gradient(spread_of(points))
    return _SCORING * jnp.where(threshold > 0, jnp.minimum(threshold, spread), _SAME * spread)


@jax.jit
def variance_around(clusters: Clusters, points: Points) -> Float[Array, ""]:
    """The points' variance around their clusters, widened to take in an uneven cluster's edge."""
    gaps = jnp.where(points.mask[:, None], points.values - clusters.means[clusters.assignments], 0)
    free, spread = jnp.sum(points.mask) - jnp.sum(clusters.mask), spread_of(points)
    each = jnp.sum(gaps**2) / jnp.maximum(free, 1)
    has_scatter = (free > 0) & (each > math.sqrt(_SAME) * spread)
    return _WIDENING * jnp.where(has_scatter, each, _SCORING * spread) / gaps.shape[1]


def spread_of(points: Points) -> Float[Array, ""]:
    """The mean distance between two points, or 1 if all are the same."""
    spread = 2 * jnp.sum(_centred(points) ** 2) / jnp.maximum(jnp.sum(points.mask), 1)
    return jnp.where(spread > 0, spread, 1)


def _centred(points: Points) -> Float[Array, "n d"]:
    """By way of the first point, so that equal points come to zero exactly."""
    real = points.mask[:, None]
    moved = jnp.where(real, points.values - points.values[jnp.argmax(points.mask)][None], 0)
    mean = jnp.sum(moved, 0, keepdims=True) / jnp.maximum(jnp.sum(real), 1)
    return jnp.where(real, moved - mean, 0)


def _distances(points: Points, clusters: Clusters) -> Float[Array, "n slots"]:
    """They are infinite to a slot that holds no point."""
    distances = jnp.maximum(squared_distances(points.values, clusters.means, clusters.mask), 0)
    return jnp.where((clusters.mask & (clusters.counts > 0))[None], distances, jnp.inf)


def _quantile(values: Array, real: Bool[Array, " n"], share: float) -> Float[Array, ""]:
    """Of the real values; infinite without any."""
    ordered = jnp.sort(jnp.where(real, jax.lax.stop_gradient(values), jnp.inf))
    return ordered[(share * jnp.maximum(jnp.sum(real) - 1, 0)).astype(int)]


def _sample(points: Points) -> Points:
    rows, real = evenly_spaced(points.mask, _SAMPLE)
    return only(jax.tree.map(lambda x: x[rows], points), real)
