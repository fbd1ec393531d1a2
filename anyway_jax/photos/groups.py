"""Grouping the unknown images, without being told how many groups there are."""

import numpy as np
from jaxtyping import Bool, Int

from anyway_jax.photos.dp_clusters import cluster_freely
from anyway_jax.photos.looks import pairwise
from anyway_jax.photos.sorter import Sorter
from anyway_jax.photos.space import Matrix

PASSES = 4
REACH = 1.2

_SAMPLE = 1000


def group_unknown(
    sorter: Sorter, features: Matrix, known: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    """Each unknown row's group by DP-means, from 0 for the largest. A known row gets -1."""
    groups = np.full(len(features), -1)
    if not known.all():
        points = sorter.space.place(features[~known])
        clusters = cluster_freely(points, _threshold(sorter, points), passes=PASSES)
        by_size = np.argsort(-np.bincount(clusters), kind="stable")
        groups[~known] = np.argsort(by_size)[clusters]
    return groups


def _threshold(sorter: Sorter, points: Matrix) -> float:
    if sorter.within is not None:
        return REACH * sorter.within
    distances = np.sort(pairwise(points[:: -(-len(points) // _SAMPLE)]), 1)
    return REACH * float(np.median(distances[:, min(5, len(distances) - 1)]))
