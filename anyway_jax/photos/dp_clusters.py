"""The project's DP-means on host arrays, padded so that few shapes are ever compiled."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from anyway_jax.clustering import Prior, dp_means
from anyway_jax.photos.space import Matrix

_MOST_CLUSTERS = 4096
"""Bounds the time. Beyond it, a point joins the nearest cluster, however far that is."""

_PINNED = 1e6
"""The weight of a prior that holds a class's first cluster in place."""


def cluster_freely(points: Matrix, threshold: float, *, passes: int) -> Int[np.ndarray, " n"]:
    """Each point's cluster. One opens at a squared distance beyond `threshold`."""
    return _assignments(points, np.full(len(points), -1), threshold, passes, None)


def cluster_classes(
    points: Matrix, classes: Int[np.ndarray, " n"], starts: Matrix, threshold: float
) -> Int[np.ndarray, " n"]:
    """Each point's cluster within its class, whose first cluster lies at its row of `starts`."""
    way = _bucket(len(starts), 16)
    counts = np.where(np.arange(way) < len(starts), _PINNED, 0).astype(np.float32)
    prior = Prior(means=jnp.asarray(_padded(starts, way)), counts=jnp.asarray(counts))
    return _assignments(points, classes, threshold, 1, prior)


def _assignments(
    points: Matrix, classes: np.ndarray, threshold: float, passes: int, prior: Prior | None
) -> np.ndarray:
    rows = _bucket(len(points), 256)
    values = _padded(points, rows)
    labels = np.pad(classes.astype(np.int32), (0, rows - len(points)))
    for capacity in (256, 1024, _MOST_CLUSTERS):
        clusters = dp_means(
            values,
            labels,
            np.arange(rows) < len(points),
            way=0 if prior is None else len(prior.counts),
            capacity=capacity,
            threshold=float(threshold),
            assignment="hard",
            passes=passes,
            prior=prior,
        )
        if not clusters.overflow:
            break
    return np.unique(np.asarray(clusters.assignments)[: len(points)], return_inverse=True)[1]


def _padded(points: Matrix, rows: int) -> Matrix:
    margins = (0, rows - len(points)), (0, -points.shape[1] % 64)
    return np.pad(points.astype(np.float32), margins)


def _bucket(size: int, least: int) -> int:
    """The next power of two, or for large sizes the next multiple of 2,048."""
    return max(least, min(1 << (size - 1).bit_length(), -(-size // 2048) * 2048))
