"""How far apart labelled images lie: near-duplicates, classes, and the looks of a class."""

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array

from anyway_jax.photos.model.scorer import Matrix, Numbers

_BLOCK = 1024
_ROUNDING = 1e-12

_MOST_PER_CLASS = 500
_TIGHTER, _AS_FAR = 2.2, 0.8


def find_bursts(points: Matrix, limit: float) -> Numbers:
    """Numbers the sets of unit vectors that squared distances of at most `limit` connect."""
    points = points.astype(np.float64)
    lengths, bursts = np.square(points).sum(1), np.arange(len(points))
    for start in range(0, len(points), _BLOCK):
        block = slice(start, start + _BLOCK)
        distances = lengths[block, None] + lengths[None] - 2 * points[block] @ points.T
        rows, columns = np.nonzero(distances <= limit + _ROUNDING)
        ends = bursts[rows + start], bursts[columns]
        links = coo_array((np.ones(len(rows), bool), ends), shape=(len(points),) * 2)
        bursts = csgraph.connected_components(links, directed=False)[1][bursts]
    return bursts


def typical_distances(points: Matrix, classes: Numbers) -> tuple[float | None, float]:
    """The usual squared distance within a class, if any has two images, and between any two."""
    order = np.argsort(classes, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
    samples = [points[rows[:: -(-len(rows) // _MOST_PER_CLASS)]] for rows in parts if len(rows) > 1]
    within = [pairwise(sample).sum(1) / (len(sample) - 1) for sample in samples]
    spread = float(points.var(0, dtype=np.float64).sum())
    overall = 2 * spread * len(points) / max(len(points) - 1, 1)
    return float(np.median(np.concatenate(within))) if within else None, overall


def has_two_clear_looks(points: Matrix, classes: Numbers, bursts: Numbers, looks: Numbers) -> bool:
    """Whether a class has two tight looks of several photos each, as far apart as two classes."""
    distinct = np.unique(bursts, return_index=True)[1]
    rows = distinct[np.bincount(looks[distinct])[looks[distinct]] > 1]
    if not len(rows):
        return False
    _, firsts, members, sizes = np.unique(looks[rows], True, True, True)
    means, owners = sums_by(points[rows], members) / sizes[:, None], classes[rows][firsts]
    # The mean squared distances between unit vectors follow from their means.
    inside = 2 * (1 - np.square(means).sum(1)) * sizes / (sizes - 1)
    across = 2 - 2 * means @ means.T
    _, overall = typical_distances(points[distinct], classes[distinct])
    apart = (across > _TIGHTER * np.maximum.outer(inside, inside)) & (across > _AS_FAR * overall)
    return bool(np.triu(apart & np.equal.outer(owners, owners), 1).any())


def pairwise(points: Matrix) -> Matrix:
    """All squared distances, in double precision."""
    centred = points - points.mean(0, dtype=np.float64)[None]
    lengths = np.square(centred).sum(1)
    return (lengths[:, None] + lengths[None] - 2 * centred @ centred.T).clip(0)


def by_size(numbers: Numbers) -> Numbers:
    """The same groups, numbered from 0 for the largest."""
    return np.argsort(np.argsort(-np.bincount(numbers), kind="stable"))[numbers]


def sums_by(points: Matrix, numbers: Numbers) -> Matrix:
    """The sum of the points with each number."""
    ones = np.ones(len(numbers), points.dtype)
    return csr_array((ones, (numbers, np.arange(len(numbers))))) @ points
