"""Grouping the unknown images, without being told how many groups there are."""

import numpy as np
from jaxtyping import Bool
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from anyway_jax.photos.dp_clusters import cluster_freely
from anyway_jax.photos.heads import Numbers, sums_by
from anyway_jax.photos.looks import pairwise
from anyway_jax.photos.sorter import Sorter
from anyway_jax.photos.space import Matrix

PASSES = 3
OPEN, JOIN = 0.5, 0.85
"""Where a cluster opens and where two join, from a neighbour's distance (0) to a stranger's (1)."""

WIDEST = 5.0
"""A group spans at most this many times a class's squared width, however far the strangers are."""

_SAMPLE = 1000


def group_unknown(sorter: Sorter, features: Matrix, known: Bool[np.ndarray, " n"]) -> Numbers:
    """Each unknown row's group, from 0 for the largest. A known row gets -1.

    DP-means finds tight clusters. It cannot merge two of them, so average linkage then does.
    """
    groups = np.where(known, -1, 0)
    if np.sum(~known) > 1:
        points = sorter.space.place(features[~known])
        to_open, to_join = _thresholds(sorter, points)
        clusters = _joined(points, cluster_freely(points, to_open, passes=PASSES), to_join)
        by_size = np.argsort(-np.bincount(clusters), kind="stable")
        groups[~known] = np.argsort(by_size)[clusters]
    return groups


def _thresholds(sorter: Sorter, points: Matrix) -> tuple[float, float]:
    """Squared distances, on the scale that the labelled and the unknown images show."""
    distances = np.sort(pairwise(points[:: -(-len(points) // _SAMPLE)]), 1)[:, 1:]
    stranger = max(sorter.overall, float(distances.mean()))
    neighbour = min(float(np.median(distances[:, 0])), stranger / 2)
    # Without labels to show a class's width, more neighbours must.
    near = 5 if sorter.within else max(10, len(distances) // 10)
    width = max(sorter.within or 0, float(np.median(distances[:, :near][:, -1])))
    to_open, to_join = (neighbour + share * (stranger - neighbour) for share in (OPEN, JOIN))
    return min(to_open, WIDEST * width / 2), min(to_join, WIDEST * width)


def _joined(points: Matrix, clusters: Numbers, threshold: float) -> Numbers:
    if not clusters.any():
        return clusters
    means = sums_by(points, clusters) / np.bincount(clusters)[:, None]
    mean_distances = (2 - 2 * means @ means.T).clip(0)  # between the members, as they have length 1
    tree = hierarchy.linkage(squareform(mean_distances, checks=False), "average")
    return hierarchy.fcluster(tree, threshold, "distance")[clusters] - 1
