"""A power transform, then class centres by optimal transport: PT-MAP (Hu et al., 2021)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.clustering.means import class_means
from anyway_jax.clustering.points import require_positive
from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import Support
from anyway_jax.errors import require_at_least
from anyway_jax.methods.heads.from_logits import supervised_head
from anyway_jax.methods.heads.prototypes import Params
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import ABSENT

_MOST_SCALINGS, _TOLERANCE, _TINY = 1000, 1e-5, 1e-30


@built_in
def pt_map_head(
    *, power: float = 0.5, scale: float = 10.0, rate: float = 0.2, steps: int = 20
) -> Learner:
    """Shares the queries out equally among the classes, and moves each centre towards its share.

    Each number in an embedding is raised to the power β, keeping its sign. The embeddings are
    scaled to length 1, the support and the queries are each centred on their own mean, and all are
    scaled again. A step rescales P = exp(−λ‖h − μ‖²) until each query's row sums to 1 and all
    classes' columns have the same sum. Each μ then moves towards the mean of its examples and its
    share of the queries. The last P is the prediction.

    It assumes that all classes have as many queries, and does badly where they do not.

    Args:
        power: β. The paper's features are never negative.
        scale: λ.
        rate: The part of the way that a centre moves in one step.
        steps: How often it moves.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, make_support, pt_map_head
        >>> key, head = jax.random.key(0), pt_map_head()
        >>> variables = head.init(key, Spec(input_shape=(2,)))
        >>> task = head.adapt(variables, key, make_support(np.eye(2), [0, 1]))
        >>> both_like_class_1 = np.array([[0.1, 1.0], [0.8, 1.0]])
        >>> jax.jit(head.predict)(variables, task, both_like_class_1).cluster.tolist()
        [1, 0]
    """
    require_positive(power=power, scale=scale, rate=rate)
    require_at_least(0, steps=steps)

    def transformed(rows: Array, mask: Array) -> Array:
        rows = unit(jnp.where(rows < 0, -1, 1) * (jnp.abs(rows) + 1e-6) ** power)
        mean = jnp.sum(rows, 0, where=mask[:, None]) / jnp.maximum(mask.sum(), 1)
        return unit(rows - mean[None])

    def logits(params: Params, support: Support, queries: Array, mask: Array) -> Array:
        examples, queries = transformed(support.examples, support.mask), transformed(queries, mask)
        means, counts = class_means(examples, support.labels, support.mask, way=support.way)
        rows, start = jax.lax.stop_gradient((queries, means))

        def scores(centres: Array, rows: Array) -> Array:
            nearness = 2 * rows @ centres.T - jnp.sum(centres**2, 1)[None]
            return jnp.where(counts[None] > 0, scale * nearness, ABSENT)

        def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            centres, offsets = carry
            shares = jax.nn.softmax(scores(centres, rows) + offsets[None]) * mask[:, None]
            total = counts[:, None] * start + shares.T @ rows
            centres += rate * (total / jnp.maximum(counts + shares.sum(0), 1)[:, None] - centres)
            return centres, _balanced(scores(centres, rows), offsets, mask, counts > 0)

        offsets = _balanced(scores(start, rows), jnp.zeros_like(counts), mask, counts > 0)
        moved, offsets = jax.lax.fori_loop(0, steps, step, (start, offsets))
        return scores(means + (moved - start), queries) + offsets[None]

    return supervised_head(logits, transductive=True)


def _balanced(
    logits: Float[Array, "n way"],
    offsets: Float[Array, " way"],
    mask: Bool[Array, " n"],
    present: Bool[Array, " way"],
) -> Float[Array, " way"]:
    """What to add to each class's logits so that all get as many queries (Sinkhorn's algorithm).

    The search starts from `offsets`, which saves rounds and does not change where it ends.
    """
    kernel = jax.nn.softmax(logits + offsets[None]) * mask[:, None]
    share = mask.sum() / jnp.maximum(present.sum(), 1)

    def rescale(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        factors, _, rounds = carry
        rows = jnp.where(mask, 1 / jnp.maximum(kernel @ factors, _TINY), 0)
        sums = factors * (rows @ kernel)
        change = jnp.where(present & (sums > _TINY), share / sums, 1)
        return factors * change, jnp.max(jnp.abs(change - 1)), rounds + 1

    start = jnp.ones_like(offsets), jnp.ones((), offsets.dtype), jnp.int32(0)
    factors, _, _ = jax.lax.while_loop(
        lambda carry: (carry[1] > _TOLERANCE) & (carry[2] < _MOST_SCALINGS), rescale, start
    )
    return offsets + jnp.log(factors)
