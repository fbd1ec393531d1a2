"""Clusters found without being told how many: the groups of unknown photos, and a pile's tree."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score

from anyway_jax.clustering import dp_means
from anyway_jax.photos.model.distances import by_size, pairwise, sums_by
from anyway_jax.photos.model.heads import padded
from anyway_jax.photos.model.scorer import Matrix, Numbers, Sorter, unit

PASSES = 3
OPEN, JOIN = 0.5, 0.85
"""Where a cluster opens and two join, from a neighbour's distance (0) to the mean one (1)."""

WIDEST = 5.0
"""A group spans at most this many times a class's squared width, however far the others are."""

_SAMPLE = 1000

_CAPACITIES = (256, 1024, 4096)
"""The last bounds the time. Beyond it, a point joins the nearest cluster, however far that is."""

MOST_LEAVES = 2500
"""A larger pile is clustered by a sample, and each other photo follows the nearest in it."""

_GROUP_COUNTS = (*range(2, 16), 18, 21, 25, 30, 36, 44, 54, 66, 80, 100)
_BLOCK = 4096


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


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tree:
    """Ward's hierarchy of some photos. Its nodes are numbered as in SciPy, the leaves first.

    Attributes:
        points: The photos' embeddings, centred and at length 1.
        sample: The row behind each leaf.
        leaves: Each row's leaf.
        merges: SciPy's linkage of the leaves.
    """

    points: Matrix
    sample: Numbers
    leaves: Numbers
    merges: Float[np.ndarray, "merges 4"]
    _orders: dict[int, Numbers] = dataclasses.field(default_factory=dict, repr=False)

    def splits(self) -> Iterator[tuple[int, int]]:
        """The two parts of each cluster, in the order in which ever more clusters would appear."""
        for first, second, _, _ in self.merges[::-1]:
            yield int(first), int(second)

    def members(self, node: int) -> Numbers:
        """The rows in a cluster."""
        order, starts, ends = self._spans
        return order[starts[node] : ends[node]]

    def typical_first(self, node: int) -> Numbers:
        """The same rows, from the one nearest to their mean."""
        if node not in self._orders:
            rows = self.members(node)
            self._orders[node] = rows[
                np.argsort(-(self.points[rows] @ self.sums[node]), kind="stable")
            ]
        return self._orders[node]

    @functools.cached_property
    def sums(self) -> Matrix:
        """The sum of each node's points."""
        count = len(self.sample)
        sums = np.zeros((2 * count - 1, self.points.shape[1]), np.float32)
        sums[: self.leaves.max() + 1] = sums_by(self.points, self.leaves)
        for node, (first, second) in enumerate(self.merges[:, :2].astype(int), count):
            sums[node] = sums[first] + sums[second]
        return sums

    @functools.cached_property
    def groups(self) -> Numbers:
        """Each row's cluster, at the number of clusters that has the best silhouette."""
        cuts = [
            hierarchy.fcluster(self.merges, count, "maxclust") - 1
            for count in _GROUP_COUNTS
            if 2 * count <= len(self.sample)
        ]
        some = slice(None, None, -(-len(self.sample) // 1000))
        cuts = [cut for cut in cuts if 1 < len(set(cut[some])) < len(cut[some])]
        if not cuts:
            return np.zeros(len(self.leaves), int)
        distances = pairwise(self.points[self.sample[some]])
        np.fill_diagonal(distances, 0)
        scores = [silhouette_score(distances, cut[some], metric="precomputed") for cut in cuts]
        return by_size(cuts[int(np.argmax(scores))][self.leaves])

    @functools.cached_property
    def _spans(self) -> tuple[Numbers, list[int], list[int]]:
        """An order of the rows in which every cluster is one run, and each node's run."""
        count = len(self.sample)
        sizes = np.bincount(self.leaves, minlength=count).tolist()
        pairs = self.merges[:, :2].astype(int).tolist()
        for first, second in pairs:
            sizes.append(sizes[first] + sizes[second])
        starts = [0] * len(sizes)
        for node, (first, second) in reversed(list(enumerate(pairs, count))):
            starts[first], starts[second] = starts[node], starts[node] + sizes[first]
        order = np.argsort(np.array(starts)[self.leaves], kind="stable")
        return order, starts, [start + size for start, size in zip(starts, sizes, strict=True)]


def grow_tree(points: Matrix) -> Tree:
    """The hierarchy of these unit vectors."""
    points = unit(points - points.mean(0, keepdims=True)).astype(np.float32)
    sample = np.sort(np.random.RandomState(0).permutation(len(points))[:MOST_LEAVES])
    merges, leaves = np.empty((0, 4)), np.arange(len(points))
    if len(sample) > 1:
        distances = squareform(pairwise(points[sample]), checks=False)
        merges = hierarchy.linkage(np.sqrt(distances), "ward")
    if len(sample) < len(points):
        blocks = np.split(points, range(_BLOCK, len(points), _BLOCK))
        leaves = np.concatenate([np.argmax(block @ points[sample].T, 1) for block in blocks])
    return Tree(points=points, sample=sample, leaves=leaves, merges=merges)


def halves(points: Matrix, seen: Numbers, rows: Numbers) -> np.ndarray:
    """Which of `rows` lie on one side, when 2-means divides the rows `seen`."""
    own = points[seen] - points[seen].mean(0, keepdims=True)
    direction = own[np.argmax(np.square(own).sum(1))]
    for _ in range(10):  # Towards the direction in which they vary most.
        direction = unit((own.T @ (own @ direction))[None])[0]
    cut = float(points[seen].mean(0) @ direction)
    for _ in range(5):
        side = points[seen] @ direction > cut
        if side.all() or not side.any():
            break
        first, second = points[seen[side]].mean(0), points[seen[~side]].mean(0)
        direction, cut = first - second, float(first @ first - second @ second) / 2
    return points[rows] @ direction > cut
