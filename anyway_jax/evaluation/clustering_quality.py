"""Clustering test images without any label (the BANDE paper's Table 3)."""

import functools
import itertools

import jax
import numpy as np
from jaxtyping import Array

from anyway_jax.clustering import Clusters, dp_means, with_enough_capacity
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import require_at_least
from anyway_jax.evaluation.evaluator import Evaluator, draw_blocks
from anyway_jax.evaluation.protocols import Result, summary
from anyway_jax.progress import progress

_PASSES = 5
_TUNING_EPISODES = 10
_THRESHOLD_SHARES = np.geomspace(0.04, 1.0, 20)
"""Candidates for λ, as shares of the mean squared distance between validation embeddings."""
_VARIANCE_SHARES = (1 / 4, 1 / 16)
"""Candidates for σ, as shares of λ. The authors' code has λ = 20 and σ near 5."""


def clustering(
    evaluator: Evaluator, validation: Evaluator, *, way: int, images: int, episodes: int, seed: int
) -> Result:
    """DP-means on `images` embeddings of each of `way` classes: NMI, purity and cluster count.

    λ and σ are those with the best NMI on `validation`'s classes. Purity alone would reward
    giving every image its own cluster, so read it with the count.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(40) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(4,)))
        >>> def blobs(seed):
        ...     points = np.random.default_rng(seed).normal(np.eye(4)[labels], 0.05)
        ...     return evaluation.make_evaluator(head, variables, make_pool(points, labels))
        >>> row = evaluation.clustering(blobs(0), blobs(1), way=4, images=3, episodes=4, seed=0)
        >>> row["purity"], row["clusters"]
        (1.0, 4.0)
    """
    require_at_least(2, images=images)
    tuning_way = min(way, len(validation.pool.index.sizes))
    threshold, variance = _tune(
        _points(validation, tuning_way, images, _TUNING_EPISODES, seed), images
    )
    points = _points(evaluator, way, images, episodes, seed)
    scores = _score(points, images, threshold, variance)
    return {
        "protocol": "clustering",
        "seed": seed,
        "way": way,
        "shot": 0,
        "unlabelled": images,
        "transductive": True,
        "threshold": threshold,
        "variance": variance,
        "purity": float(np.mean(scores["purity"])),
        "clusters": float(np.mean(scores["clusters"])),
        **summary("nmi", scores["nmi"]),
    }


def cluster_quality(classes: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """Normalised mutual information (arithmetic mean), purity and the number of clusters."""
    from sklearn.metrics.cluster import contingency_matrix, normalized_mutual_info_score

    table = contingency_matrix(classes, clusters)
    return {
        "nmi": float(normalized_mutual_info_score(classes, clusters)),
        "purity": float(table.max(axis=0).sum() / len(classes)),
        "clusters": table.shape[1],
    }


def _points(evaluator: Evaluator, way: int, images: int, episodes: int, seed: int) -> np.ndarray:
    """Embeddings `[episodes, way * images, d]`, grouped by class."""
    shape = EpisodeShape(way=way, shot=images - 1, queries=1)
    blocks = [rows for _, rows in draw_blocks(evaluator.pool.index, shape, episodes, seed)]
    examples = np.concatenate([rows.support.examples for rows in blocks]).reshape(episodes, way, -1)
    queries = np.concatenate([rows.queries for rows in blocks])[..., None]
    return evaluator.embeddings[np.concatenate([examples, queries], axis=-1).reshape(episodes, -1)]


def _tune(points: np.ndarray, images: int) -> tuple[float, float]:
    spread = 2 * float(points.var(axis=1).sum(axis=-1).mean()) or 1.0
    candidates = [
        (float(spread * share), float(spread * share * ratio))
        for share, ratio in itertools.product(_THRESHOLD_SHARES, _VARIANCE_SHARES)
    ]
    qualities = []
    with progress("Choosing λ on validation classes", len(candidates)) as advance:
        for candidate in candidates:
            qualities.append(np.mean(_score(points, images, *candidate)["nmi"]))
            advance()
    return candidates[int(np.argmax(qualities))]


def _score(
    points: np.ndarray, images: int, threshold: float, variance: float
) -> dict[str, list[float]]:
    # DP-means depends on the order of its points, and grouping them by class would be a hint.
    order = np.random.RandomState(0).permutation(points.shape[1])
    found = [_cluster_fully(episode[order], threshold, variance) for episode in points]
    rows = [cluster_quality(order // images, clusters) for clusters in found]
    return {name: [row[name] for row in rows] for name in rows[0]}


def _cluster_fully(points: np.ndarray, threshold: float, variance: float) -> np.ndarray:
    cluster = functools.partial(_cluster, points, threshold, variance)
    return np.asarray(with_enough_capacity(cluster, start=len(points)).assignments)


@functools.partial(jax.jit, static_argnames="capacity")
def _cluster(points: Array, threshold: Array, variance: Array, *, capacity: int) -> Clusters:
    return dp_means(
        points, capacity=capacity, threshold=threshold, variance=variance, passes=_PASSES
    )
