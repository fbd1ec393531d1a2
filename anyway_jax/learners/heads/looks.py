"""A prototype for each look of a class, by BANDE's labelled DP-means on a fixed encoder."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.clustering import Prior, dp_means
from anyway_jax.clustering.clusters import squared_distances
from anyway_jax.clustering.means import class_clusters
from anyway_jax.clustering.points import Points, require_count
from anyway_jax.learners.heads.angular import (
    Prototypes,
    angular_head,
    evenly_spaced,
    masked_quantile,
    prototypes_of,
)
from anyway_jax.learners.heads.prototypes import Params, Positive
from anyway_jax.learners.learner import Learner

_PINNED = 1e6
"""The weight of a prior that holds a class's first cluster in place."""

_SAMPLE = 512


def looks_head(*, scale: float = 10.0, learn_scale: bool = True, capacity: int = 256) -> Learner:
    """Gives a class one prototype for each of its looks, such as a bird's male and its female.

    Embeddings are scaled to length 1, and each class is clustered by hard `dp_means`. A class's
    logit is τ times the cosine with its nearest cluster. Unlabelled examples are ignored.

    It departs from `bande_head` in two ways, so that it needs no training. A class starts at its
    most typical example, since the mean of two looks lies near neither. And λ is measured: it is
    halfway between the median squared distance from an example to the nearest other of its class,
    and the mean squared distance between any two examples.

    Examples:
        >>> import jax, numpy as np, anyway_jax as aj
        >>> examples = [[9, 1], [9, -1], [-9, 1], [-9, -1], [1, 9], [-1, 9]]
        >>> support = aj.make_support(np.float32(examples), [0, 0, 0, 0, 1, 1])
        >>> head, key = aj.looks_head(), jax.random.key(0)
        >>> task = head.adapt(head.init(key, aj.Spec(input_shape=(2,))), key, support)
        >>> sorted(task.labels[task.mask].tolist())  # Class 0 points both left and right.
        [0, 0, 1]

    Args:
        scale: τ. It sets the loss and the probabilities, but not which class wins.
        learn_scale: Whether the optimizer trains it.
        capacity: How many looks there may be beside each class's first. A support of no more
            examples never overflows, and `grow` doubles it.
    """
    require_count(1, capacity=capacity)

    def fit(params: Params, points: Points, bursts: Array, way: int) -> Prototypes:
        fixed = jax.lax.stop_gradient(points)
        clusters = dp_means(
            fixed.values,
            fixed.labels,
            fixed.mask,
            way=way,
            capacity=min(capacity, len(points.mask)),
            threshold=_threshold(fixed, _first_of_each(bursts, points.mask), way),
            assignment="hard",
            prior=_most_typical(fixed, way),
        )
        found = prototypes_of(
            points, bursts, way=way, labels=clusters.labels, assignments=clusters.assignments
        )
        return replace(found, overflow=clusters.overflow)

    head = angular_head(fit, Positive("scale", scale, learn_scale))
    return replace(
        head, grow=lambda: looks_head(scale=scale, learn_scale=learn_scale, capacity=2 * capacity)
    )


def _first_of_each(bursts: Int[Array, " n"], mask: Bool[Array, " n"]) -> Bool[Array, " n"]:
    rows = jnp.arange(len(mask))
    return jax.ops.segment_min(jnp.where(mask, rows, len(mask)), bursts, len(mask))[bursts] == rows


def _most_typical(points: Points, way: int) -> Prior:
    """Pins each class to the example that is nearest to its mean."""
    classes = class_clusters(points, way=way)
    typicality = jnp.sum(points.values * classes.means[points.labels], 1)
    own = points.labels[None] == jnp.arange(way)[:, None]
    rows = jnp.argmax(jnp.where(own, typicality[None], -jnp.inf), 1)
    return Prior(means=points.values[rows], counts=jnp.where(classes.mask, _PINNED, 0.0))


def _threshold(points: Points, counted: Bool[Array, " n"], way: int) -> Float[Array, ""]:
    """λ, from the points that are counted. It is infinite if no class has two of them."""
    values, labels, count = points.values, points.labels, jnp.sum(counted)
    mean = jnp.sum(values, 0, where=counted[:, None], keepdims=True) / jnp.maximum(count, 1)
    overall = 2 * jnp.sum((values - mean) ** 2, where=counted[:, None]) / jnp.maximum(count - 1, 1)
    sizes = jax.ops.segment_sum(counted.astype(jnp.int32), labels, way)
    rows, real = evenly_spaced(counted & (sizes[labels] > 1), _SAMPLE)
    others = counted[None] & (rows[:, None] != jnp.arange(len(values))[None])
    peers = others & (labels[rows, None] == labels[None])
    distances = squared_distances(values[rows], values, counted)
    nearest = masked_quantile(jnp.min(jnp.where(peers, distances, jnp.inf), 1), real, 0.5)
    return jnp.where(jnp.any(real), (jnp.maximum(nearest, 0) + overall) / 2, jnp.inf)
