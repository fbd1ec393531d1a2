"""Soft-soft clustering: one soft pass of the Chinese restaurant process, BANDE's Algorithm 2."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from anyway_jax.clustering.clusters import (
    Clusters,
    Prior,
    in_capacity,
    log_gaussian,
    require_finite_prior,
    require_slots,
)
from anyway_jax.clustering.dpmeans import dp_means
from anyway_jax.clustering.means import class_clusters
from anyway_jax.clustering.measuring import spread_of, variance_around
from anyway_jax.clustering.points import (
    UNLABELLED,
    Points,
    as_points,
    is_traced,
    require_positive,
)
from anyway_jax.errors import InputError, require_choice

COMPONENTS = ("predictive", "posterior", "fixed")

_Seating = tuple[Clusters, Float[Array, "slots d"]]
"""The clusters with the means at which they opened, and the weighted sums of their points."""


def crp(
    points: ArrayLike,
    labels: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    capacity: int | None = None,
    way: int = 0,
    alpha: ArrayLike = 1.0,
    variance: ArrayLike | None = None,
    base_variance: ArrayLike | None = None,
    epsilon: ArrayLike = 0.5,
    components: str = "predictive",
    prior: Prior | None = None,
) -> Clusters:
    """Clusters under a Chinese restaurant process whose means are drawn from N(0, σ₀).

    Each class is one cluster, which keeps its labelled points. Each unlabelled point in turn is
    shared between the clusters, in proportion to N_c N(x; μ_c, σ + σ_c), and a new one, in
    proportion to α N(x; 0, σ + σ₀). The new cluster opens if its share exceeds ε. A cluster with
    the soft count N_c and the weighted sum S_c has

        σ_c = σσ₀ / (σ + σ₀N_c),    μ_c = σ₀S_c / (σ + σ₀N_c).

    The shares are constants to the gradient, which reaches the points and both variances.

    Args:
        points: Shape `[n, d]`.
        labels: Each point's class from 0 to `way - 1`, or -1. None leaves all unlabelled.
        mask: Which points are real. Padding may hold anything.
        capacity: How many unlabelled clusters may open, as in `dp_means`; static.
        way: The number of classes; static.
        alpha: α, the concentration.
        variance: σ, the variance of points around their cluster's mean. None takes twice that
            around the clusters of `dp_means`.
        base_variance: σ₀, the variance of the means around the origin. None measures it, and takes
            the points' mean for the origin.
        epsilon: ε, between 0 and 1.
        components: "predictive" follows the equations above. "posterior" is Algorithm 2 as
            printed, which leaves σ out of σ + σ_c. "fixed" follows the authors' code: during the
            pass all clusters weigh the same and stay as they began, a class at its mean with its
            first σ_c, and a new cluster at its point with σ + σ₀. Afterwards the means become
            weighted averages. Unlike there, a cluster opens exactly at its point, and the empty
            one at the origin does not remain to compete for queries.
        prior: Earlier evidence on the classes.

    Examples:
        One unlabelled point joins class 0, and the other opens a cluster without a label:

        >>> import numpy as np
        >>> from anyway_jax.clustering import crp
        >>> points = np.array([[0.0], [0.2], [9.0], [30.0]])
        >>> clusters = crp(points, [0, -1, 1, -1], way=2)
        >>> clusters.labels[clusters.assignments].tolist()
        [0, 0, 1, -1]
    """
    require_positive(alpha=alpha, variance=variance, base_variance=base_variance)
    checked = as_points(points, labels, mask, way, variance, base_variance)
    require_slots(checked, way, capacity)
    require_finite_prior(prior)
    require_epsilon(epsilon)
    require_choice("components", components, COMPONENTS)
    if variance is None:
        found = dp_means(checked.values, checked.labels, checked.mask, way=way, capacity=capacity)
        variance = variance_around(found, checked)
    settings = (alpha, variance, base_variance, epsilon)
    cluster = partial(_crp, checked, prior, settings, way=way, components=components)
    return in_capacity(cluster, capacity, checked)


def require_epsilon(epsilon: ArrayLike) -> None:
    """Refuses a share that every new cluster, or none, would exceed."""
    require_positive(epsilon=epsilon)
    if not is_traced(epsilon) and epsilon >= 1:  # type: ignore[operator]
        raise InputError(f"epsilon is a share of one point and must be below 1, but is {epsilon}.")


@partial(jax.jit, static_argnames=("way", "capacity", "components"))
def _crp(
    points: Points,
    prior: Prior | None,
    settings: tuple[Any, ...],
    *,
    way: int,
    capacity: int,
    components: str,
) -> Clusters:
    if settings[2] is None:
        origin = jnp.sum(points.values, 0, keepdims=True) / jnp.maximum(jnp.sum(points.mask), 1)
        settings = (*settings[:2], spread_of(points) / (2 * origin.size), settings[3])
        points = replace(points, values=jnp.where(points.mask[:, None], points.values - origin, 0))
        prior = prior and replace(prior, means=prior.means - origin)
        found = _crp(points, prior, settings, way=way, capacity=capacity, components=components)
        return replace(found, means=found.means + origin)
    fixed = components == "fixed"
    alpha, sigma, sigma0, epsilon = (jnp.asarray(x, points.values.dtype) for x in settings)
    start = class_clusters(points, way=way, capacity=capacity, prior=prior)
    first = jnp.where(start.mask, _mean_variance(start.counts, sigma, sigma0), sigma + sigma0)
    start = replace(start, variances=first)

    def posterior(seating: _Seating) -> Clusters:
        found = _posterior(seating, sigma, sigma0)
        return replace(found, variances=found.variances + (components == "predictive") * sigma)

    def seat(seating: _Seating, point: Points) -> tuple[_Seating, Array]:
        current = seating[0] if fixed else posterior(seating)
        logits = _seating_logits(current, point.values, alpha, sigma + sigma0)
        return _seat(seating, point.values, jax.lax.stop_gradient(logits), epsilon)

    def visit(seating: _Seating, point: Points) -> tuple[_Seating, Array]:
        unseated = point.mask & (point.labels == UNLABELLED)
        return jax.lax.cond(unseated, seat, lambda *_: (seating, point.labels), seating, point)

    seating, assignments = jax.lax.scan(visit, (start, start.counts[:, None] * start.means), points)
    clusters = _averaged(seating) if fixed else posterior(seating)
    return replace(clusters, assignments=assignments)


def _mean_variance(counts: Array, sigma: Array, sigma0: Array) -> Array:
    """Equation 4."""
    return sigma / (sigma / sigma0 + counts)


def _posterior(seating: _Seating, sigma: Array, sigma0: Array) -> Clusters:
    """Equations 4 and 5, and the weights of equation 1."""
    clusters, sums = seating
    variances = _mean_variance(clusters.counts, sigma, sigma0)
    return replace(
        clusters,
        means=sums * (variances / sigma)[:, None],
        variances=variances,
        log_weights=jnp.log(jnp.where(clusters.mask, clusters.counts, 1)),
    )


def _averaged(seating: _Seating) -> Clusters:
    clusters, sums = seating
    return replace(clusters, means=sums / jnp.where(clusters.mask, clusters.counts, 1)[:, None])


def _seating_logits(
    clusters: Clusters, point: Float[Array, " d"], alpha: Array, new_variance: Array
) -> Float[Array, " slots+1"]:
    """Equations 2 and 3: one logit per slot, and a last one for a new cluster."""
    distances = jnp.sum((point[None] - clusters.means) ** 2, 1)
    old = clusters.log_weights + log_gaussian(distances, clusters.variances, len(point))
    new = jnp.log(alpha) + log_gaussian(jnp.sum(point**2), new_variance, len(point))
    return jnp.append(jnp.where(clusters.mask, old, -jnp.inf), new)


def _seat(
    seating: _Seating, point: Float[Array, " d"], logits: Float[Array, " slots+1"], epsilon: Array
) -> tuple[_Seating, Array]:
    """Adds the point's shares to the clusters. If none opens, the old ones share all of it."""
    clusters, sums = seating
    wanted = jax.nn.softmax(logits)[-1] > epsilon
    next_slot = clusters.way + jnp.sum(clusters.mask[clusters.way :])
    opened = wanted & (jnp.arange(len(sums)) == next_slot)
    mask = clusters.mask | opened
    logits = jnp.where(opened, logits[-1], logits[:-1])
    shares = jnp.where(mask, jax.nn.softmax(logits), 0)
    clusters = replace(
        clusters,
        means=jnp.where(opened[:, None], jax.lax.stop_gradient(point)[None], clusters.means),
        counts=clusters.counts + shares,
        mask=mask,
        overflow=clusters.overflow | (wanted & ~jnp.any(opened)),
    )
    best = jnp.where(jnp.any(mask), jnp.argmax(logits), -1).astype(jnp.int32)
    return (clusters, sums + shares[:, None] * point[None]), best
