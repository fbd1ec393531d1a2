"""Any-way MAML where the number of classes is a traced value."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.methods import linear
from anyway_jax.methods.gradient import assignments as assigning
from anyway_jax.methods.gradient.any_way import AnyWay
from anyway_jax.methods.gradient.inner_loop import ElementwiseRule
from anyway_jax.methods.learner import Aux, Learner, Prediction, Task, Variables
from anyway_jax.methods.scoring import ABSENT, cross_entropy, masked_mean


def can_pad_ways(method: AnyWay) -> bool:
    """These settings make the shapes of random draws, or a user's code, depend on the way."""
    special = method.keep_unused_outputs or method.semantic_weight or method.ensemble_size
    known_rule = isinstance(method.step_rule, ElementwiseRule | None)
    return known_rule and not special and method.head_start != "random"


def padded(method: AnyWay, learner: Learner, ways: tuple[int, ...]) -> Learner:
    """The method's learner for episodes of any of these ways. See `Learner.padded`."""
    counts = [assigning.count_assignments(method.outputs, n, method.assignments) for n in ways]

    def at(way: Array) -> _Padded:
        count = jnp.array(counts)[jnp.argmax(jnp.array(ways) == way)]
        return _Padded(**vars(method), way=way, dealt=jnp.arange(max(counts)) < count)

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Task:
        return _way_of(support), at(_way_of(support)).adapt(variables, key, support)

    def predict(variables: Variables, task: Task, queries: Array, mask: Any = None) -> Prediction:
        return at(task[0]).predict(variables, task[1], queries, mask)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        return at(_way_of(episode.support)).loss(variables, key, episode)

    return dataclasses.replace(learner, adapt=adapt, predict=predict, loss=loss)


def _way_of(support: Support) -> Int[Array, ""]:
    return jnp.max(jnp.where(support.mask, support.labels, 0)) + 1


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

    def _real_way(self, support: Support) -> Any:
        return self.way

    def _head_rate(self, way: int) -> Any:
        if self.head_rate_per_way is None:
            return self.inner_rate
        averaged_over = self.dealt.sum() if self.reduction == "mean" else 1
        return self.head_rate_per_way * self.way * averaged_over

    def _loss_of(self, logits: Array, labels: Array, mask: Array, reduction: str) -> Array:
        losses = jax.vmap(cross_entropy, in_axes=(0, None, None))(logits, labels, mask)
        mean = masked_mean(losses, self.dealt)
        return mean * self.dealt.sum() if reduction == "sum" else mean

    def _vote(self, logits: Array, way: int) -> Prediction:
        return assigning.ensemble_prediction(logits, way, self.ensemble, self.dealt)
