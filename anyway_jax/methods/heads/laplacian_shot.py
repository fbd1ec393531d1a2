"""The nearest class mean, with neighbouring queries agreeing: LaplacianShot (Ziko et al., 2020)."""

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


@built_in
def laplacian_shot_head(
    *,
    weight: float = 0.7,
    neighbours: int = 2,
    steps: int = 20,
    scale: float = 1.0,
    centre: bool = True,
) -> Learner:
    """Each query weighs its distance from the class means against the votes of its neighbours.

    Embeddings are centred and scaled to length 1, and a holds their squared distances from the
    class means. W marks each query's nearest other queries. From Y = softmax(−τa), a step makes
    Y = softmax(−τa + λWY). It assumes nothing about the classes' sizes.

    Args:
        weight: λ.
        neighbours: How many other queries vote for each.
        steps: How often they vote.
        scale: τ. The paper has none, which is 1.
        centre: Whether to subtract the mean of the examples and queries first. The authors subtract
            the training classes' mean, which a head cannot know; `features.centre` does that.

    Examples:
        The last query is a little nearer to class 0, but its neighbours are of class 1:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, laplacian_shot_head, make_support
        >>> key, head = jax.random.key(0), laplacian_shot_head(centre=False)
        >>> variables = head.init(key, Spec(input_shape=(2,)))
        >>> task = head.adapt(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.2, 1.0], [0.4, 1.0], [1.0, 0.95]])
        >>> jax.jit(head.predict)(variables, task, queries).cluster.tolist()
        [1, 1, 1]
    """
    require_positive(scale=scale)
    require_at_least(0, weight=weight, steps=steps)
    require_at_least(1, neighbours=neighbours)

    def logits(params: Params, support: Support, queries: Array, mask: Array) -> Array:
        total = jnp.sum(support.examples, 0, keepdims=True) + jnp.sum(queries, 0, keepdims=True)
        origin = centre * total / jnp.maximum(jnp.sum(support.mask) + jnp.sum(mask), 1)
        examples, queries = unit(support.examples - origin), unit(queries - origin)
        means, counts = class_means(examples, support.labels, support.mask, way=support.way)
        nearness = 2 * queries @ means.T - jnp.sum(means**2, 1)[None]
        own = jnp.where(counts[None] > 0, scale * nearness, ABSENT)
        links = _links(jax.lax.stop_gradient(queries), mask, neighbours)
        return jax.lax.fori_loop(
            0, steps, lambda _, scores: own + weight * links @ jax.nn.softmax(scores), own
        )

    return supervised_head(logits, transductive=True)


def _links(rows: Float[Array, "n d"], mask: Bool[Array, " n"], count: int) -> Float[Array, "n n"]:
    """W, with a 1 where the column is among the row's nearest others."""
    others = mask[None] & ~jnp.eye(len(rows), dtype=bool)
    nearness = jnp.where(others, 2 * rows @ rows.T - jnp.sum(rows**2, 1)[None], -jnp.inf)
    _, nearest = jax.lax.top_k(nearness, min(count, len(rows)))
    return jax.nn.one_hot(nearest, len(rows), dtype=rows.dtype).sum(1) * others
