"""A head that learns from the pile what varies within a class, when the labels are too few to say.

The constants were chosen on mini-ImageNet and Cars, without their test classes.
"""

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse

from anyway_jax.photos.model.distances import sums_by
from anyway_jax.photos.model.scorer import Matrix, Numbers, StoredHead, unit

MOST_LABELS = 512
"""More than these show what varies within a class by themselves, and make the links slow."""

_SAMPLE, _BESIDE_LABELS = 768, 256
_LINKS, _STEPS = 8, 12
_REACH = 0.8
_CENTRING = 0.7  # The whole mean of a pile that is mostly one class would take that class away.
_PRIOR = 1000  # The sphere that a covariance is mixed with counts as this many photos.
_FLAT = 1e-10


def neighbours_head(points: Matrix, classes: Numbers, pile: Matrix) -> StoredHead:
    """Damps the directions in which neighbours differ, and spreads each label to its neighbours.

    1. The directions in which the whole pile varies most are damped, since pose or background may
       be among them. Each photo is then linked to its nearest ones.
    2. What sets a photo apart from those around it stands in for what varies within a class. That
       is damped instead, which spares the classes where step 1 has mistaken them for pose.
    3. In this view the photos are linked again, and a prototype is the mean of those around its
       labels. The fewer photos there are for each class, the less far it reaches.

    Args:
        points: The labelled unit vectors.
        classes: Their class numbers. Every number up to the largest occurs.
        pile: The unlabelled ones.
    """
    every = np.concatenate([points, _sample(pile, points)]).astype(np.float32)
    sizes = np.bincount(classes)
    means = (sums_by(points, classes) / sizes[:, None]).astype(np.float32)
    centred, within = every - every.mean(0)[None], every[: len(points)] - means[classes]
    each = (len(every) - len(points)) / len(sizes)
    links, shrinkage = int(np.clip(each // 3, 2, _LINKS)), max(_PRIOR / len(every), 1)

    # As labels come to show what varies within a class, step 1 leaves that to them.
    by_labels, shown = _scatter(within, 2.0), len(points) - len(sizes)
    first = _damping(by_labels + _scatter(centred, shrinkage * (1 + shown / 3)))
    with_ones = np.hstack([centred, np.ones_like(centred[:, :1])])
    around = _spread(unit(centred @ first), with_ones, links, _REACH)
    apart = centred - around[:, :-1] / around[:, -1:]

    transform = _damping(by_labels * shown / (shown + 30) + _scatter(apart, shrinkage))
    centre = _CENTRING * every.mean(0) * (len(sizes) > 1)
    seen = unit((every - centre[None]) @ transform)
    spread = _spread(seen, seen, links, _REACH * each**2 / (each**2 + _LINKS**2))
    return StoredHead(
        centre=centre,
        transform=transform,
        prototypes=unit(sums_by(spread[: len(points)], classes)),
        owners=np.arange(len(sizes), dtype=np.int32),
    )


def likeness(points: Matrix, pile: Matrix) -> float:
    """How near the labels lie to the pile: 0 as unrelated photos do, and 1 as its own do."""
    sample = _sample(pile, points)
    if len(sample) < 2:
        return 1.0
    across, among = points @ sample.T, sample @ sample.T
    np.fill_diagonal(among, -1)
    usual = np.median(across)
    near = np.median(among[across.argmax(1)].max(1))
    return float((np.median(across.max(1)) - usual) / max(near - usual, _FLAT))


def _sample(pile: Matrix, points: Matrix) -> Matrix:
    """Enough of a large pile, with each label's nearest photos, since its class may be rare."""
    if len(pile) <= _SAMPLE + _BESIDE_LABELS:
        return pile
    count = max(_BESIDE_LABELS // len(points), 1)
    nearest = [np.argpartition(-row, count)[:count] for row in points @ pile.T]
    return pile[np.union1d(np.linspace(0, len(pile) - 1, _SAMPLE).astype(int), nearest)]


def _scatter(rows: Matrix, shrinkage: float) -> Float[np.ndarray, "d d"]:
    """Their covariance, in units of `shrinkage` times its mean eigenvalue."""
    total = float(np.square(rows).sum())
    return rows.T @ rows * (rows.shape[1] / (shrinkage * total) if total > _FLAT else 0)


def _damping(scatter: Float[np.ndarray, "d d"]) -> Float[np.ndarray, "d d"]:
    """T, with T Tᵀ the inverse of the identity plus the scatter. It lengthens no vector."""
    identity = np.eye(len(scatter), dtype=np.float32)
    root = linalg.cholesky(identity + scatter.astype(np.float32))
    return np.ascontiguousarray(linalg.solve_triangular(root, identity))


def _spread(seen: Matrix, values: Matrix, links: int, reach: float) -> Matrix:
    """Adds to each row its neighbours' values, and theirs in turn, each step `reach` times less."""
    count, cosines = len(seen), seen @ seen.T
    np.fill_diagonal(cosines, -1)
    links = min(links, count)
    starts = np.arange(count).repeat(links)
    ends = np.argpartition(cosines, -links, axis=1)[:, -links:].ravel()
    graph = sparse.csr_array((cosines[starts, ends].clip(0) ** 2, (starts, ends)), (count, count))
    graph = graph + graph.T
    scale = sparse.diags_array((graph.sum(1) + _FLAT) ** -0.5)
    step, total = reach * (scale @ graph @ scale), values
    for _ in range(_STEPS):
        total = values + step @ total
    return total
