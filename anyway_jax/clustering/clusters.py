"""The result of a clustering, how points score against it, and how many slots it needs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from anyway_jax.chunks import map_chunks
from anyway_jax.clustering.points import (
    Points,
    as_matrix,
    is_traced,
    require_count,
    require_measurable,
    widened,
)
from anyway_jax.errors import InputError
from anyway_jax.records import record, static

_FIRST_CAPACITY = 256


@record
class Clusters:
    """Spherical Gaussians in a fixed number of slots.

    A clustering gives slot c to class c, and the following slots to the clusters that it opens, in
    order. Slots in use need not be adjacent, since a cluster that loses its points is dropped.

    Attributes:
        way: The number of classes, known at compile time.
        means: Each cluster's centre.
        labels: Each cluster's class, or -1 if it has none.
        variances: Each cluster's variance, in every dimension.
        counts: The number of points in each cluster; soft assignment makes it fractional.
        log_weights: What each cluster adds to its log-density; 0 where all weigh the same.
        mask: Which slots hold a cluster.
        assignments: The slot that took the largest share of each clustered point; -1 for padding.
        overflow: Whether a cluster could not open for lack of a slot. The result is then not the
            algorithm's: cluster again with a larger capacity.
    """

    way: int = static()
    means: Float[Array, "slots d"]
    labels: Int[Array, " slots"]
    variances: Float[Array, " slots"]
    counts: Float[Array, " slots"]
    log_weights: Float[Array, " slots"]
    mask: Bool[Array, " slots"]
    assignments: Int[Array, " points"]
    overflow: Bool[Array, ""]


@record
class Prior:
    """Earlier evidence on each class: it weighs on the class's first cluster and opens no other.

    Attributes:
        means: Where each class was seen.
        counts: How many points that is worth; 0 for no evidence.

    Examples:
        One point at 4, and earlier evidence at 0 that is worth three points:

        >>> import numpy as np
        >>> from anyway_jax.clustering import Prior, dp_means
        >>> prior = Prior(means=np.array([[0.0]]), counts=np.array([3.0]))
        >>> clusters = dp_means([[4.0]], [0], way=1, threshold=100.0, capacity=1, prior=prior)
        >>> clusters.means[0].tolist()
        [1.0]
    """

    means: Float[Array, "way d"]
    counts: Float[Array, " way"]


def require_finite_prior(prior: Prior | None) -> None:
    """Refuses known evidence that would turn a class's mean into NaN."""
    if prior is None or is_traced(prior.means, prior.counts):
        return
    means, counts = np.asarray(prior.means), np.asarray(prior.counts)
    if means.shape[:1] != counts.shape:
        return  # The clustering names the shapes that it needs.
    if not (np.isfinite(counts) & (counts >= 0)).all() or not np.isfinite(means[counts > 0]).all():
        raise InputError("The prior needs finite counts from 0 up, and finite means where above 0.")


def squared_distances(
    points: Float[Array, "n d"], means: Float[Array, "slots d"], mask: Bool[Array, " slots"]
) -> Float[Array, "n slots"]:
    """‖x − μ‖², by one matrix product."""
    # The expansion loses its digits far from the origin, so move the origin to a cluster: the
    # nearest one, since an outlier's would be far from all the others.
    fixed = jax.lax.stop_gradient(means)
    origin = fixed[jnp.argmin(jnp.where(mask, jnp.sum(fixed**2, 1), jnp.inf))][None]
    points, means = points - origin, means - origin
    products = jnp.matmul(points, means.T, precision="highest")
    return jnp.sum(points**2, 1)[:, None] - 2 * products + jnp.sum(means**2, 1)[None]


def log_gaussian(squared_distance: Array, variance: Array, dimensions: int) -> Array:
    """ln N(x; μ, σ), where σ is a variance."""
    return -squared_distance / (2 * variance) - dimensions / 2 * jnp.log(2 * jnp.pi * variance)


def cluster_logits(clusters: Clusters, points: ArrayLike) -> Float[Array, "n slots"]:
    """Each point's weighted log-density under each cluster; -inf in empty slots.

    This is the whole matrix. For many points, call it on slices, or use `assign`.

    Examples:
        A point halfway between two clusters is shared evenly. Two slots are empty:

        >>> import jax
        >>> from anyway_jax.clustering import cluster_logits, dp_means
        >>> clusters = dp_means([[0.0], [1.0], [9.0], [10.0]], threshold=4.0, capacity=4)
        >>> jax.nn.softmax(jax.jit(cluster_logits)(clusters, jax.numpy.array([[5.0]]))).tolist()
        [[0.5, 0.5, 0.0, 0.0]]
    """
    values, dimensions = widened(as_matrix(points)), clusters.means.shape[1]
    if values.shape[1] != dimensions:
        raise InputError(
            f"The points have {values.shape[1]} dimensions, but the clusters have {dimensions}. "
            "Embed both with the same encoder."
        )
    distances = squared_distances(values, clusters.means, clusters.mask)
    peaks = clusters.log_weights + log_gaussian(jnp.zeros(()), clusters.variances, dimensions)
    logits = peaks[None] - distances / (2 * clusters.variances[None])
    return jnp.where(clusters.mask[None], logits, -jnp.inf)


def assign(clusters: Clusters, points: ArrayLike) -> Int[Array, " n"]:
    """The slot of each point's most probable cluster, or -1 if there is no cluster.

    A point that holds NaN, or is too large to measure, is refused. Under tracing it gets -1.

    Examples:
        >>> from anyway_jax.clustering import assign, dp_means
        >>> clusters = dp_means([[0.0], [1.0], [9.0], [10.0]], threshold=4.0, capacity=4)
        >>> assign(clusters, [[8.0], [2.0]]).tolist()
        [1, 0]
    """
    values = as_matrix(points)
    require_measurable(values, True)
    return _assign(clusters, values)


@jax.jit
def _assign(clusters: Clusters, points: Real[Array, "n d"]) -> Int[Array, " n"]:
    def best(block: Array) -> Array:
        logits = cluster_logits(clusters, block)
        return jnp.where(jnp.isfinite(jnp.max(logits, 1)), jnp.argmax(logits, 1), -1)

    return map_chunks(best, points)


def with_enough_capacity(
    cluster: Callable[..., Clusters], *, start: int = _FIRST_CAPACITY
) -> Clusters:
    """Calls `cluster(capacity=...)`, and doubles the capacity until nothing overflows.

    Each capacity compiles once. A batch of clusterings from `vmap` grows until all of them fit.

    Examples:
        >>> from functools import partial
        >>> from anyway_jax.clustering import dp_means, with_enough_capacity
        >>> cluster = partial(dp_means, [[0.0], [10.0], [20.0], [30.0]], threshold=4.0)
        >>> bool(cluster(capacity=2).overflow)
        True
        >>> with_enough_capacity(cluster, start=2).assignments.tolist()
        [0, 1, 2, 3]
    """
    require_count(1, start=start)
    capacity = start
    while True:
        clusters = cluster(capacity=capacity)
        if is_traced(clusters.overflow):
            raise InputError(
                "with_enough_capacity cannot run under jit or vmap. Call it outside, or pass a "
                "fixed capacity and read Clusters.overflow."
            )
        if not np.any(clusters.overflow):
            return clusters
        if clusters.mask.shape[-1] < capacity:
            raise InputError("The function ignores its `capacity` argument. Pass it on.")
        capacity *= 2


def in_capacity(cluster: Callable[..., Clusters], capacity: int | None, points: Points) -> Clusters:
    """Clusters in that capacity, or if it is None in one that is enough."""
    if capacity is None and not is_traced(points.values):
        return with_enough_capacity(cluster, start=min(len(points.mask), _FIRST_CAPACITY))
    return cluster(capacity=len(points.mask) if capacity is None else capacity)


def require_slots(points: Points, way: int, capacity: int | None) -> None:
    """Refuses a clustering that has no point, or no slot for a cluster."""
    if capacity is not None:
        require_count(0 if way else 1, capacity=capacity)
    if not len(points.mask):
        raise InputError("There are no points to cluster. Pass at least one row.")
