"""What `lda_head`, `looks_head` and `refined_head` share: prototypes that are compared by angle.

Each `adapt` is compiled, and takes one more optional argument, `bursts`. It gives each labelled
example a number below their count, and near-duplicates that share a number weigh as one example.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.clustering.points import Points, as_points
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.methods.heads.prototypes import Params, Positive, initial_params
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.metric import SupervisedHead
from anyway_jax.methods.scoring import (
    ABSENT,
    accuracy,
    cross_entropy,
    from_logits,
    largest_by_group,
)
from anyway_jax.records import record, static


@record
class Prototypes:
    """Unit vectors that stand for the classes, and the view in which embeddings meet them.

    Attributes:
        way: The number of classes, known at compile time.
        means: The prototypes.
        labels: The class of each.
        mask: Which slots hold one.
        assignments: The slot of each labelled example; -1 for padding.
        weights: What each labelled example counts for; 0 for padding.
        centre: What the view subtracts from a unit embedding.
        factors: The view then multiplies by the identity minus the product of these, if any.
        adopted: How many labels' worth of unlabelled examples each prototype has taken in.
        overflow: Whether a prototype was left out for lack of a slot.
    """

    way: int = static()
    means: Float[Array, "slots d"]
    labels: Int[Array, " slots"]
    mask: Bool[Array, " slots"]
    assignments: Int[Array, " labelled"]
    weights: Float[Array, " labelled"]
    centre: Float[Array, " d"]
    factors: tuple[Array, ...]
    adopted: Float[Array, " slots"]
    overflow: Bool[Array, ""]

    def view(self, embeddings: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """The embeddings as the prototypes see them, at length 1."""
        rows = unit(embeddings) - self.centre[None]
        if self.factors:
            rows -= functools.reduce(jnp.matmul, self.factors, rows)
        return unit(rows)

    def totals(self, examples: Float[Array, "labelled d"]) -> tuple[Array, Array]:
        """For each slot, the weighted sum of its labelled examples in view, and of the weights."""
        add = functools.partial(
            jax.ops.segment_sum, segment_ids=self.assignments, num_segments=len(self.labels)
        )
        return add(self.weights[:, None] * self.view(examples)), add(self.weights)


def prototypes_of(
    points: Points,
    bursts: Int[Array, " n"],
    *,
    way: int,
    labels: Int[Array, " slots"],
    assignments: Int[Array, " n"],
    factors: tuple[Array, ...] = (),
) -> Prototypes:
    """Puts each slot's prototype in the mean direction of the points that are assigned to it."""
    real, zeros = points.mask.astype(points.values.dtype), jnp.zeros_like(points.values[0])
    sizes = jax.ops.segment_sum(real, bursts, len(bursts))
    empty = Prototypes(
        way=way,
        means=jnp.zeros((len(labels), len(zeros)), zeros.dtype),
        labels=labels,
        mask=jnp.zeros(len(labels), bool),
        assignments=assignments,
        weights=real / jnp.maximum(sizes[bursts], 1),
        centre=zeros,
        factors=factors,
        adopted=jnp.zeros(len(labels), zeros.dtype),
        overflow=jnp.array(False),
    )
    sums, counts = empty.totals(points.values)
    return replace(empty, means=unit(sums), mask=counts > 0)


def angular_head(
    fit: Callable[[Params, Points, Array, int], Prototypes], scale: Positive, *settings: Positive
) -> Learner:
    """The head whose logit for a class is τ times the cosine with its nearest prototype.

    Args:
        fit: `(params, labelled points at length 1, bursts, way) -> Prototypes`.
        scale: τ.
        settings: The numbers that `fit` reads from its params.
    """

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        return {"params": initial_params(scale, *settings), "state": {}}

    @functools.partial(jax.jit, static_argnames="way")
    def prototypes(params: Params, labelled: tuple, bursts: Array | None, way: int) -> Prototypes:
        examples, labels, mask = labelled
        points = as_points(examples, labels, mask, way)
        bursts = jnp.arange(len(points.mask)) if bursts is None else bursts
        return fit(params, replace(points, values=unit(points.values)), bursts, way)

    def adapt(
        variables: Variables, key: PRNGKeyArray, support: Support, bursts: Array | None = None
    ) -> Prototypes:
        labelled = support.examples, support.labels, support.mask
        return prototypes(variables["params"], labelled, bursts, support.way)

    def predict(
        variables: Variables, task: Prototypes, queries: Array, mask: Array | None = None
    ) -> Prediction:
        cosines = task.view(blank_padding(queries, mask)) @ task.means.T
        logits = jnp.where(task.mask[None], scale.read(variables["params"]) * cosines, ABSENT)
        best = largest_by_group(logits, jnp.maximum(task.labels, 0), task.way)
        return replace(from_logits(best), cluster=jnp.argmax(logits, 1), overflow=task.overflow)

    return SupervisedHead(init=init, adapt=adapt, predict=predict, loss=loss_of(adapt, predict))


def loss_of(
    adapt: Callable[..., Prototypes], predict: Callable[..., Prediction]
) -> Callable[[Variables, PRNGKeyArray, Episode], tuple[Array, Aux]]:
    """The cross-entropy of the queries. One whose class has no example adds nothing."""

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        labels, mask = episode.query_labels, episode.query_mask
        task = adapt(variables, key, episode.support)
        prediction = predict(variables, task, episode.queries, mask)
        answerable = mask & jnp.any((labels[:, None] == task.labels[None]) & task.mask[None], 1)
        metrics = {
            "accuracy": accuracy(prediction, labels, mask),
            "overflow": task.overflow.astype(jnp.float32),
        }
        return cross_entropy(prediction.log_probs, labels, answerable), Aux(metrics=metrics)

    return loss
