"""Ridge regression onto the labels, in closed form: R2-D2 (Bertinetto et al., 2019)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import Support
from anyway_jax.methods.heads.from_logits import supervised_head
from anyway_jax.methods.heads.prototypes import Params, Positive, initial_params
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.origins import built_in


@built_in
def ridge_head(
    *,
    penalty: float = 0.01,
    scale: float = 10.0,
    unit_length: bool = True,
    learn_penalty: bool = False,
    learn_scale: bool = True,
) -> Learner:
    """The linear classifier that fits the one-hot labels best, by least squares.

    X holds the n support embeddings and a column of ones, and Y their one-hot labels. Both are
    divided by √n. The weights are W = (XᵀX + λI)⁻¹ XᵀY, and a query's logits are a [h, 1] W.

    Args:
        penalty: λ. The paper has 50, for the raw output of a Conv4.
        scale: a. It sets the loss and the probabilities, but not which class wins.
        unit_length: Scales each embedding to length 1 first, so that one λ suits any encoder.
            The paper does not.
        learn_penalty: Whether the optimizer trains λ.
        learn_scale: Whether it trains a.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, make_support, ridge_head
        >>> key, head = jax.random.key(0), ridge_head()
        >>> variables = head.init(key, Spec(input_shape=(2,)))
        >>> task = head.adapt(variables, key, make_support(np.eye(2), [0, 1]))
        >>> jax.jit(head.predict)(variables, task, np.array([[0.2, 1.0]])).cluster.tolist()
        [1]
    """
    settings = Positive("penalty", penalty, learn_penalty), Positive("scale", scale, learn_scale)

    def with_ones(rows: Array) -> Array:
        return jnp.pad(unit(rows) if unit_length else rows, ((0, 0), (0, 1)), constant_values=1)

    def logits(params: Params, support: Support, queries: Array) -> Array:
        real = support.mask[:, None]
        x = jnp.where(real, with_ones(support.examples), 0)
        y = jax.nn.one_hot(support.labels, support.way, dtype=x.dtype) * real
        weights = _solve(x, y, settings[0].read(params) * jnp.maximum(real.sum(), 1))
        return settings[1].read(params) * (with_ones(queries) @ weights)

    return supervised_head(logits, initial_params(*settings))


def _solve(
    x: Float[Array, "n d"], y: Float[Array, "n way"], penalty: Array
) -> Float[Array, "d way"]:
    """(XᵀX + λI)⁻¹ XᵀY, which is Xᵀ (XXᵀ + λI)⁻¹ Y, by the smaller of the two systems."""
    tall = len(x) > x.shape[1]
    rows = x.T if tall else x
    gram = jnp.matmul(rows, rows.T, precision="highest") + penalty * jnp.eye(len(rows))
    solved = jax.scipy.linalg.solve(gram, x.T @ y if tall else y, assume_a="pos")
    return solved if tall else x.T @ solved
