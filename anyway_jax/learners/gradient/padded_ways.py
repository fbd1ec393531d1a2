"""Any-way MAML's loss where the number of classes is a traced value."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from anyway_jax.episodes.episode import Episode
from anyway_jax.learners import linear
from anyway_jax.learners.gradient import assignments as assigning
from anyway_jax.learners.gradient.any_way import AnyWay
from anyway_jax.learners.learner import Aux, Prediction, Variables
from anyway_jax.learners.scoring import ABSENT, cross_entropy, masked_mean


def can_pad_ways(method: AnyWay) -> bool:
    """These settings make the shapes of random draws, or a user's code, depend on the way."""
    special = method.keep_unused_outputs or method.semantic_weight or method.step_rule
    return not special and method.head_start != "random"


def padded_loss(
    method: AnyWay,
    variables: Variables,
    key: PRNGKeyArray,
    episode: Episode,
    way: Int[Array, ""],
    ways: Sequence[int],
) -> tuple[Array, Aux]:
    """`method.loss` of the episode's first `way` classes. See `Learner.padded_loss`."""
    counts = [assigning.count_assignments(method.outputs, n, method.assignments) for n in ways]
    count = jnp.array(counts)[jnp.argmax(jnp.array(ways) == way)]
    padded = _Padded(**vars(method), way=way, dealt=jnp.arange(max(counts)) < count)
    return padded.loss(variables, key, episode)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _Padded(AnyWay):
    """It has heads for the most assignments and the most classes, and masks the rest."""

    way: Int[Array, ""]
    dealt: Bool[Array, " assignments"]

    def _assigned_heads(self, head: linear.Linear, key: PRNGKeyArray, way: int) -> linear.Linear:
        classes = jnp.arange(way)[None]
        places = (self.way * jnp.arange(len(self.dealt))[:, None] + classes) % self.outputs
        columns = jax.random.permutation(key, self.outputs)[places]
        heads = jax.vmap(linear.select_outputs, in_axes=(None, 0))(head, columns)
        return heads | {"bias": jnp.where(classes < self.way, heads["bias"], ABSENT)}

    def _head_rate(self, way: int) -> Any:
        if self.head_rate_per_way is None:
            return self.inner_rate
        averaged_over = self.dealt.sum() if self.reduction == "mean" else 1
        return self.head_rate_per_way * self.way * averaged_over

    def _loss_of(self, logits: Array, labels: Array, mask: Array) -> Array:
        losses = jax.vmap(cross_entropy, in_axes=(0, None, None))(logits, labels, mask)
        mean = masked_mean(losses, self.dealt)
        return mean * self.dealt.sum() if self.reduction == "sum" else mean

    def _vote(self, logits: Array, way: int) -> Prediction:
        abstaining = ABSENT if self.ensemble == "max" else 0.0
        return super()._vote(jnp.where(self.dealt[:, None, None], logits, abstaining), way)
