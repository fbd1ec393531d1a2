"""The any-way paper's semantic class information: losses that know the classes behind the labels.

MAML gets a classifier of the training classes, and a prototype method gets a memory of them. Both
shape training alone, and take the soft targets of `episodes.sampling.mix`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.clustering import class_means
from anyway_jax.episodes.episode import Episode
from anyway_jax.errors import InputError
from anyway_jax.methods.class_memory import (
    ClassMemory,
    ClassSums,
    class_sums,
    empty_memory,
    overwritten,
    recall,
)
from anyway_jax.methods.learner import Aux, Learner, Spec, Variables, grown
from anyway_jax.methods.network import Body, Linear, apply_linear, dropout_keys, init_linear
from anyway_jax.methods.scoring import cross_entropy, masked_mean


def semantic_cross_entropy(
    logits: Float[Array, "n classes"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    episode: Episode,
) -> Float[Array, ""]:
    """Cross-entropy against the classes behind numeric labels; under mixup, against both."""

    def against(ids: Array) -> Array:
        classes = jnp.asarray(ids)[labels]
        return cross_entropy(logits, classes, mask & (classes >= 0))

    ratio = episode.mix_ratio
    return ratio * against(episode.class_ids) + (1 - ratio) * against(episode.partner_ids)


def with_semantic_classifier(
    learner: Learner, body: Body, *, weight: float, descend: Callable[..., Linear]
) -> Learner:
    """L_total = L_a + λ L_semantic, from a classifier g_s on the features that no task has changed.

    The classifier adapts on the support by `descend`, and is scored on the queries. Only those send
    a gradient to the encoder (the paper's Figure 2). A weight of 0 returns the learner itself.
    """
    if not weight:
        return learner

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        if not spec.classes:
            raise InputError("A semantic loss needs Spec.classes, the training class count.")
        variables = learner.init(key, spec)
        features = len(variables["params"]["head"]["kernel"])
        classifier = init_linear(jax.random.split(key, 3)[2], features, spec.classes)
        return {**variables, "params": {**variables["params"], "semantic": classifier}}

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        params, support, keys = variables["params"], episode.support, dropout_keys(key)
        labels, mask = episode.query_labels, episode.query_mask
        fixed = jax.lax.stop_gradient((variables, params["encoder"], support.examples))
        examples, _ = body.encode(*fixed, support.mask, keys[0])
        queries, _ = body.encode(variables, params["encoder"], episode.queries, mask, keys[1])

        def support_loss(layer: Linear) -> Array:
            logits = apply_linear(layer, examples)
            return semantic_cross_entropy(logits, support.labels, support.mask, episode)

        logits = apply_linear(descend(support_loss, params["semantic"]), queries)
        semantic = semantic_cross_entropy(logits, labels, mask, episode)
        value, aux = learner.loss(variables, key, episode)
        metrics = aux.metrics | {"semantic_loss": semantic}
        return value + weight * semantic, replace(aux, metrics=metrics)

    return replace(learner, init=init, loss=loss)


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

    Examples:
        Both classes come back 2 away from where they were, which costs 2² = 4:

        >>> import jax
        >>> from anyway_jax import Spec, make_episode, make_support
        >>> from anyway_jax import protonet_head, with_semantic_memory
        >>> def episode(points):
        ...     return make_episode(make_support(points, [0, 1]), points, [0, 1], class_ids=[3, 7])
        >>> key, head = jax.random.key(0), with_semantic_memory(protonet_head(), weight=0.1)
        >>> variables, loss = head.init(key, Spec(input_shape=(1,), classes=10)), jax.jit(head.loss)
        >>> _, aux = loss(variables, key, episode([[0.0], [9.0]]))
        >>> variables = jax.jit(head.update)(variables, aux.statistics, 0)
        >>> _, aux = loss(variables, key, episode([[2.0], [11.0]]))
        >>> float(aux.metrics["semantic_loss"])
        4.0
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

    return replace(
        head,
        init=init,
        adapt=_hiding_memory(head.adapt),
        predict=_hiding_memory(head.predict),
        loss=loss,
        update=update,
        embed=_hiding_memory(head.embed),
        grow=(lambda: with_semantic_memory(grown(head), weight=weight, rate=rate))
        if head.grow
        else None,
    )


def _with_memory(variables: Variables, memory: ClassMemory) -> Variables:
    # The head's state keeps its place, so the variables also serve the head without the memory.
    return variables | {"state": {**variables["state"], "semantic": memory}}


def _hiding_memory(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(variables: Variables, *args: Any, **options: Any) -> Any:
        state = {name: value for name, value in variables["state"].items() if name != "semantic"}
        return function(variables | {"state": state}, *args, **options)

    return call


def _compare(memory: ClassMemory, episode: Episode) -> tuple[Array, ClassSums]:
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
    return penalty, class_sums(memory, ids.ravel(), jnp.vstack(vectors), (informs * shares).ravel())


def _followed(memory: ClassMemory, found: ClassSums, rate: float) -> ClassMemory:
    started = overwritten(memory, found)
    # A class that several tasks hold takes one step, towards their mean.
    moved = memory["means"] + rate * found["sums"] / jnp.maximum(found["weights"], 1)[:, None]
    return started | {"means": jnp.where(memory["seen"][:, None] > 0, moved, started["means"])}
