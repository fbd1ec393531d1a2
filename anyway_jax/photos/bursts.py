"""Near-duplicates among the labelled images, and folds that never part them."""

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array, csgraph

from anyway_jax.photos.space import Matrix

FOLDS = 5
NEVER_HELD_OUT = -1

_BLOCK = 1024
_ROUNDING = 1e-12


def find_bursts(points: Matrix, limit: float) -> Int[np.ndarray, " n"]:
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


def make_folds(classes: Int[np.ndarray, " n"], bursts: Int[np.ndarray, " n"]) -> np.ndarray:
    """Each row's fold. A class's bursts go round the folds, and every fold leaves it an example."""
    fold_of: dict[int, int] = {}
    for row in np.argsort(classes, kind="stable"):
        fold_of.setdefault(bursts[row], len(fold_of) % FOLDS)
    folds = np.array([fold_of[burst] for burst in bursts])
    for number in range(classes.max() + 1):
        own = np.flatnonzero(classes == number)
        if len(set(folds[own])) == 1:
            folds[np.isin(bursts, bursts[own])] = NEVER_HELD_OUT
    return folds
