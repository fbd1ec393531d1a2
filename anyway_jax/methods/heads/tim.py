"""Transductive information maximisation: TIM (Boudiaf et al.) and α-TIM (Veilleux et al.)."""

import jax
import jax.numpy as jnp
import optax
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
from anyway_jax.methods.scoring import ABSENT, cross_entropy, masked_mean


@built_in
def tim_head(
    *,
    alpha: float = 2.0,
    scale: float = 15.0,
    support_weight: float = 1.0,
    balance_weight: float = 1.0,
    confidence_weight: float = 1.0,
    steps: int = 50,
    rate: float = 2e-3,
) -> Learner:
    """Moves the class centres until each query is sure of one class, and all classes get queries.

    Embeddings are scaled to length 1. A class's logit is −τ‖h − w‖² / 2, where w starts at its
    mean. Adam then lowers A CE(support) − B H(mean of the queries' p) + C (mean of H(p)), where
    H(p) = (1 − Σ pᵅ) / (α − 1). An encoder is trained through the means, not through those steps.

    Args:
        alpha: α. At 1, H is Shannon's entropy and the method is TIM. The larger it is, the less
            the classes are pushed towards equal sizes. α-TIM has 2 at one shot and 7 from five on.
        scale: τ.
        support_weight: A. TIM has 0.1.
        balance_weight: B.
        confidence_weight: C. TIM has 0.1.
        steps: Adam's steps. The papers take 1,000.
        rate: Their size. The papers have 0.0001, which goes as far in twenty times the time.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, make_support, tim_head
        >>> key, head = jax.random.key(0), tim_head()
        >>> variables = head.init(key, Spec(input_shape=(2,)))
        >>> task = head.adapt(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.2, 1.0], [1.0, 0.3]])
        >>> jax.jit(head.predict)(variables, task, queries).cluster.tolist(), head.transductive
        ([1, 0], True)
    """
    require_positive(scale=scale, rate=rate)
    require_at_least(1, alpha=alpha)
    require_at_least(0, steps=steps, support_weight=support_weight)
    require_at_least(0, balance_weight=balance_weight, confidence_weight=confidence_weight)
    adam = optax.adam(rate)

    def logits(params: Params, support: Support, queries: Array, mask: Array) -> Array:
        examples, queries = unit(support.examples), unit(queries)
        means, counts = class_means(examples, support.labels, support.mask, way=support.way)
        rows, start = jax.lax.stop_gradient((jnp.concatenate([examples, queries]), means))

        def scores(centres: Array, rows: Array) -> Array:
            nearness = rows @ centres.T - jnp.sum(centres**2, 1)[None] / 2
            return jnp.where(counts[None] > 0, scale * nearness, ABSENT)

        def objective(centres: Array) -> Array:
            labelled, asked = jnp.split(scores(centres, rows), [len(examples)])
            balance, doubt = _entropies(jax.nn.softmax(asked), mask, alpha)
            fit = cross_entropy(labelled, support.labels, support.mask)
            return support_weight * fit - balance_weight * balance + confidence_weight * doubt

        def step(_: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
            change, state = adam.update(jax.grad(objective)(carry[0]), carry[1])
            return carry[0] + change, state

        moved, _ = jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))
        return scores(means + (moved - start), queries)

    return supervised_head(logits, transductive=True)


def _entropies(
    p: Float[Array, "n way"], mask: Bool[Array, " n"], alpha: float
) -> tuple[Array, Array]:
    """The entropy of the queries' mean distribution, and the mean of their entropies."""

    def entropy(p: Array) -> Array:
        if alpha == 1:
            return -jnp.sum(p * jnp.log(p + 1e-12), -1)
        return (1 - jnp.sum(p ** (int(alpha) if alpha % 1 == 0 else alpha), -1)) / (alpha - 1)

    mean = jnp.sum(p, 0, where=mask[:, None]) / jnp.maximum(mask.sum(), 1)
    return entropy(mean), masked_mean(entropy(p), mask)
