"""Compiled code needs a fixed number of slots. The host finds one that is large enough."""

from collections.abc import Callable

import numpy as np

from anyway_jax.clustering.clusters import Clusters
from anyway_jax.clustering.points import Points, is_traced, require_count
from anyway_jax.errors import InputError


def with_enough_capacity(cluster: Callable[..., Clusters], *, start: int = 256) -> Clusters:
    """Calls `cluster(capacity=...)`, and doubles the capacity until nothing overflows.

    Each capacity compiles once. A batch of clusterings from `vmap` grows until all of them fit.

        >>> from functools import partial
        >>> from anyway_jax.clustering import dp_means
        >>> points = 10.0 * np.eye(5)
        >>> clusters = with_enough_capacity(partial(dp_means, points, threshold=1.0), start=4)
        >>> int(clusters.mask.sum())
        5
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


def require_slots(points: Points, way: int, capacity: int) -> None:
    """Refuses a clustering that has no point, or no slot for a cluster."""
    require_count(0 if way else 1, capacity=capacity)
    if not len(points.mask):
        raise InputError("There are no points to cluster. Pass at least one row.")
