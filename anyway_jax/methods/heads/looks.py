"""A prototype for each look of a class, by BANDE's labelled DP-means on a fixed encoder."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax.clustering import dp_means
from anyway_jax.clustering.points import Points, require_count
from anyway_jax.methods.heads.angular import Prototypes, angular_head, prototypes_of
from anyway_jax.methods.heads.prototypes import Params, Positive
from anyway_jax.methods.learner import Learner


def looks_head(*, scale: float = 10.0, learn_scale: bool = True, capacity: int = 256) -> Learner:
    """Gives a class one prototype for each of its looks, such as a bird's male and its female.

    It is `bande_head()` by angle. Embeddings are scaled to length 1 and clustered by `dp_means`,
    and a class's logit is τ times the cosine with its nearest cluster. Unlabelled examples are
    left to `refined_head`.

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
        rows = jnp.arange(len(points.mask))
        first = jax.ops.segment_min(jnp.where(points.mask, rows, len(rows)), bursts, len(rows))[
            bursts
        ]
        # A near-duplicate goes where the first of its burst goes, if they share their label.
        first = jnp.where(points.mask & (points.labels[first] == points.labels), first, rows)
        clusters = dp_means(
            jax.lax.stop_gradient(points.values),
            points.labels,
            points.mask & (first == rows),
            way=way,
            capacity=min(capacity, len(rows)),
            assignment="hard",
        )
        found = prototypes_of(
            points, bursts, way=way, labels=clusters.labels, assignments=clusters.assignments[first]
        )
        return replace(found, overflow=clusters.overflow)

    head = angular_head(fit, Positive("scale", scale, learn_scale))
    return replace(
        head, grow=lambda: looks_head(scale=scale, learn_scale=learn_scale, capacity=2 * capacity)
    )
