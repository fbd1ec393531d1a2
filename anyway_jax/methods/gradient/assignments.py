"""Label assignments: which of a head's O outputs stand for an episode's N classes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.methods.learner import Prediction
from anyway_jax.methods.scoring import ABSENT, cross_entropy, largest

ENSEMBLES = ("logits", "softmax", "max")
REDUCTIONS = ("mean", "sum")


def count_assignments(outputs: int, way: int, limit: int | None = None) -> int:
    """J = ⌊O/N⌋, at least 1 and at most `limit`."""
    return min(max(outputs // way, 1), limit or outputs)


def draw_assignments(
    key: PRNGKeyArray, outputs: int, way: int, count: int
) -> Int[Array, "count way"]:
    """The paper's S: `count` disjoint lists of `way` outputs.

    With more classes than outputs, the outputs are dealt again, so their use differs by one at
    most. Label equivalence is what allows a column to start two classes.
    """
    return jnp.resize(jax.random.permutation(key, outputs), (count, way))


def any_way_loss(
    logits: Float[Array, "count n way"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    reduction: str,
) -> Float[Array, ""]:
    """Equation 1: each assignment has its own softmax, and their losses are summed or averaged."""
    losses = jax.vmap(cross_entropy, in_axes=(0, None, None))(logits, labels, mask)
    return jnp.sum(losses) if reduction == "sum" else jnp.mean(losses)


def ensemble_prediction(
    logits: Float[Array, "count queries outputs"],
    way: int,
    method: str,
    voting: Bool[Array, " count"] | None = None,
) -> Prediction:
    """Combines the assignments as in the paper's Table 5.

    Logits are averaged where the paper sums them: the winner is the same, and the probabilities
    do not sharpen with the ensemble's size. Outputs beyond `way` belong to no class.
    """
    real = True if voting is None else voting[:, None, None]
    if method == "softmax":
        scores = jax.nn.logsumexp(jnp.where(real, jax.nn.log_softmax(logits), ABSENT), axis=0)
    elif method == "max":
        scores = largest(jnp.where(real, logits, ABSENT), 0)
    else:
        scores = jnp.mean(logits, axis=0, where=None if voting is None else real)
    winner = jnp.argmax(scores, axis=-1)
    return Prediction(
        log_probs=jax.nn.log_softmax(scores[:, :way]),
        unknown=jnp.sum(jax.nn.softmax(scores)[:, way:], axis=-1),
        rejected=winner >= way,
        cluster=winner,
        overflow=jnp.array(False),
    )
