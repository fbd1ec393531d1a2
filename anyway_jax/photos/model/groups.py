"""Grouping the unknown images, without being told how many groups there are."""

import numpy as np
from jaxtyping import Bool
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from anyway_jax.clustering import dp_means
from anyway_jax.photos.model.candidates import padded
from anyway_jax.photos.model.distances import by_size, pairwise, sums_by
from anyway_jax.photos.model.scorer import Matrix, Numbers, Sorter

PASSES = 3
OPEN, JOIN = 0.5, 0.85
"""Where a cluster opens and two join, from a neighbour's distance (0) to the mean one (1)."""

WIDEST = 5.0
"""A group spans at most this many times a class's squared width, however far the others are."""

_SAMPLE = 1000

_CAPACITIES = (256, 1024, 4096)
"""The last bounds the time. Beyond it, a point joins the nearest cluster, however far that is."""


def group_unknown(sorter: Sorter, features: Matrix, known: Bool[np.ndarray, " n"]) -> Numbers:
    """Each unknown row's group, from 0 for the largest. A known row gets -1.

    DP-means finds tight clusters. It cannot merge two of them, so average linkage then does.
    """
    groups = np.where(known, -1, 0)
    if np.sum(~known) > 1:
        points = sorter.space.place(features[~known])
        to_open, to_join = _thresholds(sorter, points)
        groups[~known] = by_size(_joined(points, _clusters(points, to_open), to_join))
    return groups


def _thresholds(sorter: Sorter, points: Matrix) -> tuple[float, float]:
    """Squared distances, on the scale that the labelled and the unknown images show."""
    distances = np.sort(pairwise(points[:: -(-len(points) // _SAMPLE)]), 1)[:, 1:]
    overall = max(sorter.overall, float(distances.mean()))
    neighbour = min(float(np.median(distances[:, 0])), overall / 2)
    # Without labels to show a class's width, more neighbours must.
    near = 5 if sorter.within else max(10, len(distances) // 10)
    width = max(sorter.within or 0, float(np.median(distances[:, :near][:, -1])))
    to_open, to_join = (neighbour + share * (overall - neighbour) for share in (OPEN, JOIN))
    return min(to_open, WIDEST * width / 2), min(to_join, WIDEST * width)


def _joined(points: Matrix, clusters: Numbers, threshold: float) -> Numbers:
    if not clusters.any():
        return clusters
    means = sums_by(points, clusters) / np.bincount(clusters)[:, None]
    mean_distances = (2 - 2 * means @ means.T).clip(0)  # between the members, as they have length 1
    tree = hierarchy.linkage(squareform(mean_distances, checks=False), "average")
    return hierarchy.fcluster(tree, threshold, "distance")[clusters] - 1


def _clusters(points: Matrix, threshold: float) -> Numbers:
    values, mask = padded(points, 256)
    for capacity in _CAPACITIES:
        clusters = dp_means(
            values,
            None,
            mask,
            capacity=capacity,
            threshold=threshold,
            assignment="hard",
            passes=PASSES,
        )
        if not clusters.overflow:
            break
    return np.unique(np.asarray(clusters.assignments)[: len(points)], return_inverse=True)[1]
