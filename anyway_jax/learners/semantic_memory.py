"""Semantic information for any head (Any-Way Meta Learning): a moving average of each prototype."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.clustering import class_means
from anyway_jax.episodes.episode import Episode
from anyway_jax.errors import InputError
from anyway_jax.learners.class_memory import (
    Evidence,
    Memory,
    empty_memory,
    evidence,
    overwritten,
    recall,
)
from anyway_jax.learners.learner import Aux, Learner, Spec, Variables
from anyway_jax.learners.scoring import masked_mean


def with_semantic_memory(head: Learner, *, weight: float, rate: float = 0.01) -> Learner:
    """Adds a loss that keeps each class's prototype where earlier episodes had it.

    The prototype p is the mean of a class's labelled embeddings, and the penalty is the mean of
    ‖p − M‖² / d over the classes seen before. Its gradient reaches those embeddings and nothing
    else. The memory M starts at the first p and follows M ← M + rate · (p − M).

    Under mixup the target is the same blend of two memories, and each of them moves by its share
    of the difference. The memory plays no part in `adapt` and `predict`.

    Args:
        head: A learner whose examples are embeddings.
        weight: The penalty's factor. 0 returns the head itself.
        rate: The step of the moving average, above 0 and at most 1.
    """
    if not 0 <= weight < math.inf:
        raise InputError(f"The semantic weight must be finite and at least 0, but is {weight}.")
    if not 0 < rate <= 1:
        raise InputError(f"The semantic rate must be above 0 and at most 1, but is {rate}.")
    if weight == 0:
        return head

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        return _with_memory(head.init(key, spec), empty_memory(spec))

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        value, aux = _hiding_memory(head.loss)(variables, key, episode)
        penalty, found = _compare(jax.lax.stop_gradient(variables["state"]["semantic"]), episode)
        return value + weight * penalty, Aux(
            metrics=aux.metrics | {"semantic_loss": penalty},
            statistics={"head": aux.statistics, "semantic": found},
        )

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        memory = _followed(variables["state"]["semantic"], statistics["semantic"], rate)
        updated = _hiding_memory(head.update)(variables, statistics["head"], step)
        return _with_memory(updated, memory)

    grow = head.grow
    return replace(
        head,
        init=init,
        adapt=_hiding_memory(head.adapt),
        predict=_hiding_memory(head.predict),
        loss=loss,
        update=update,
        embed=_hiding_memory(head.embed),
        grow=grow and (lambda: with_semantic_memory(grow(), weight=weight, rate=rate)),
    )


def _with_memory(variables: Variables, memory: Memory) -> Variables:
    # The head's state keeps its place, so the variables also serve the head without the memory.
    return variables | {"state": {**variables["state"], "semantic": memory}}


def _hiding_memory(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(variables: Variables, *args: Any, **options: Any) -> Any:
        state = {name: value for name, value in variables["state"].items() if name != "semantic"}
        return function(variables | {"state": state}, *args, **options)

    return call


def _compare(memory: Memory, episode: Episode) -> tuple[Array, Evidence]:
    """The penalty, and the evidence: p − M for a class seen before, and p for a new one."""
    support = episode.support
    prototypes, counts = class_means(
        support.examples, support.labels, support.mask, way=support.way
    )
    ids = jnp.stack([episode.class_ids, episode.partner_ids])
    shares = jnp.stack([episode.mix_ratio, 1 - episode.mix_ratio])[:, None]
    means, seen = jax.vmap(recall, (None, 0))(memory, ids)
    comparable = (counts > 0) & jnp.all(seen | (shares == 0), 0)
    differences = prototypes - jnp.sum(shares[..., None] * means, 0)
    penalty = masked_mean(jnp.mean(differences**2, 1), comparable)

    # A new class starts from a blend only where it is the larger part.
    informs = jnp.where(seen, comparable[None], (counts > 0)[None] & (shares >= 0.5))
    vectors = jax.lax.stop_gradient(jnp.where(seen[..., None], differences[None], prototypes[None]))
    return penalty, evidence(memory, ids.ravel(), jnp.vstack(vectors), (informs * shares).ravel())


def _followed(memory: Memory, found: Evidence, rate: float) -> Memory:
    started = overwritten(memory, found)
    # A class that several tasks hold takes one step, towards their mean.
    moved = memory["means"] + rate * found["sums"] / jnp.maximum(found["weights"], 1)[:, None]
    return started | {"means": jnp.where(memory["seen"][:, None] > 0, moved, started["means"])}
