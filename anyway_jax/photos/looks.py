"""How far apart labelled images lie, and the separate looks that a class may have."""

import dataclasses

import numpy as np

from anyway_jax.photos.dp_clusters import cluster_classes
from anyway_jax.photos.heads import Numbers, sums_by
from anyway_jax.photos.space import Matrix

_MOST_PER_CLASS = 500
_TIGHTER, _AS_FAR = 2.2, 0.8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distances:
    """Typical squared distances.

    Attributes:
        nearest: From an image to the nearest other of its class; None if no class has two.
        within: Between two images of one class; None likewise.
        overall: Between any two images.
    """

    nearest: float | None
    within: float | None
    overall: float


def typical_distances(points: Matrix, classes: Numbers) -> Distances:
    """Medians over the images, so that a few strays do not count."""
    nearest, within = [], []
    for members in _by_class(points, classes):
        if len(members) > 1:
            distances = np.sort(pairwise(members), 1)[:, 1:]
            nearest.append(distances[:, 0])
            within.append(distances.mean(1))
    spread = float(points.var(0, dtype=np.float64).sum())
    return Distances(
        nearest=float(np.median(np.concatenate(nearest))) if nearest else None,
        within=float(np.median(np.concatenate(within))) if within else None,
        overall=2 * spread * len(points) / max(len(points) - 1, 1),
    )


def find_looks(points: Matrix, classes: Numbers, bursts: Numbers) -> Numbers:
    """Each image's look, by BANDE's labelled DP-means. Looks are numbered in class order.

    The paper starts a class at its mean, which for two looks lies near neither. Here it starts at
    its most typical image, and λ is halfway from a neighbour's distance to a stranger's.
    """
    distinct = np.unique(bursts, return_index=True)[1]
    typical = typical_distances(points[distinct], classes[distinct])
    if typical.nearest is None:
        return classes
    starts = [m[np.argmax(m @ m.mean(0))] for m in _by_class(points, classes)]
    threshold = (typical.nearest + typical.overall) / 2
    clusters = cluster_classes(points, classes, np.stack(starts), threshold)
    return np.unique(classes * len(points) + clusters, return_inverse=True)[1]


def has_two_clear_looks(points: Matrix, classes: Numbers, bursts: Numbers, looks: Numbers) -> bool:
    """Whether a class has two tight looks of several photos each, as far apart as strangers."""
    distinct = np.unique(bursts, return_index=True)[1]
    rows = distinct[np.bincount(looks[distinct])[looks[distinct]] > 1]
    if not len(rows):
        return False
    _, firsts, members, sizes = np.unique(looks[rows], True, True, True)
    means, owners = sums_by(points[rows], members) / sizes[:, None], classes[rows][firsts]
    # The mean squared distances between unit vectors follow from their means.
    inside = 2 * (1 - np.square(means).sum(1)) * sizes / (sizes - 1)
    across = 2 - 2 * means @ means.T
    stranger = typical_distances(points[distinct], classes[distinct]).overall
    apart = (across > _TIGHTER * np.maximum.outer(inside, inside)) & (across > _AS_FAR * stranger)
    return bool(np.triu(apart & np.equal.outer(owners, owners), 1).any())


def pairwise(points: Matrix) -> Matrix:
    """All squared distances, in double precision."""
    centred = points - points.mean(0, dtype=np.float64)[None]
    lengths = np.square(centred).sum(1)
    return (lengths[:, None] + lengths[None] - 2 * centred @ centred.T).clip(0)


def _by_class(points: Matrix, classes: Numbers) -> list[Matrix]:
    order = np.argsort(classes, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
    return [points[rows[:: -(-len(rows) // _MOST_PER_CLASS)]] for rows in parts]
