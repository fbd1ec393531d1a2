"""Memories of each training class's prototype, which shape a head's loss but never its tests.

They are BANDE's cumulative supervision (section 3.2), and the any-way paper's semantic memory.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.clustering import Clusters, Prior, class_means
from anyway_jax.episodes.episode import Episode
from anyway_jax.errors import InputError, require_choice
from anyway_jax.methods.heads.prototypes import ClusterMethod, cluster_head
from anyway_jax.methods.learner import Aux, Learner, Spec, Variables
from anyway_jax.methods.scoring import masked_mean

ClassMemory = dict[str, Array]
"""`means` of shape [classes, d], and `seen`, which is 1 for the classes that have one, else 0."""

ClassSums = dict[str, Array]
"""`sums` of shape [classes, d] and their `weights`, which add up over tasks and devices."""


def empty_memory(spec: Spec) -> ClassMemory:
    """A memory that has seen no class."""
    if spec.classes < 1:
        raise InputError(
            "A memory of class prototypes needs the number of training classes. "
            "Pass it as Spec(classes=...)."
        )
    return {"means": jnp.zeros((spec.classes, *spec.input_shape)), "seen": jnp.zeros(spec.classes)}


def recall(
    memory: ClassMemory, ids: Int[Array, " way"]
) -> tuple[Float[Array, "way d"], Bool[Array, " way"]]:
    """The classes' remembered means, and which of them have one. The others' are 0."""
    seen = _in_table(memory, ids) & (jnp.take(memory["seen"], ids, mode="clip") > 0)
    return jnp.where(seen[:, None], jnp.take(memory["means"], ids, 0, mode="clip"), 0), seen


def class_sums(
    memory: ClassMemory,
    ids: Int[Array, " n"],
    vectors: Float[Array, "n d"],
    weights: Float[Array, " n"],
) -> ClassSums:
    """Weighted vectors, added up by class. An id of -1 adds nothing."""
    weights = jnp.where(_in_table(memory, ids), weights, 0).astype(memory["seen"].dtype)
    terms = weights[:, None] * vectors.astype(memory["means"].dtype)
    return {
        "sums": jnp.zeros_like(memory["means"]).at[ids].add(terms),
        "weights": jnp.zeros_like(memory["seen"]).at[ids].add(weights),
    }


def overwritten(memory: ClassMemory, found: ClassSums) -> ClassMemory:
    """The memory in which each class with evidence holds that evidence's mean."""
    met = found["weights"] > 0
    means = found["sums"] / jnp.where(met, found["weights"], 1)[:, None]
    return {
        "means": jnp.where(met[:, None], means, memory["means"]),
        "seen": jnp.where(met, 1, memory["seen"]),
    }


def _in_table(memory: ClassMemory, ids: Int[Array, " n"]) -> Bool[Array, " n"]:
    return (ids >= 0) & (ids < len(memory["seen"]))


Schedule = Callable[[Array], Array]


def require_forms(cumulative: bool, mean: str, gamma: str) -> None:
    """Refuses an unknown form, and one that would have no effect."""
    for name, form in (("cumulative_mean", mean), ("cumulative_gamma", gamma)):
        require_choice(name, form, ("corrected", "printed"))
        if form == "printed" and not cumulative:
            raise InputError(f"{name} has no effect without cumulative=True. Set that too.")


def cumulative_head(
    method: ClusterMethod, schedule: Schedule | None, mean: str, gamma: str
) -> Learner:
    """The method's head, with a memory that counts as γ more examples of each class in `loss`.

    A class mean becomes (γM + Σh) / (γ + n). The memory M is trusted as the embedding settles:
    γ = 1 − (learning rate) / (its peak so far), or 1 without a schedule. `adapt` never reads the
    memory, so a k-shot test stays k-shot.

    With `mean="printed"` it is (γM + Σh) / (1 + n), and with `gamma="printed"` γ is the learning
    rate over its peak.
    """
    head = cluster_head(method)

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        state = {"memory": empty_memory(spec), "gamma": jnp.zeros(()), "peak_rate": jnp.zeros(())}
        return head.init(key, spec) | {"state": state}

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        params, state = variables["params"], jax.lax.stop_gradient(variables["state"])
        # A blend of two classes is neither of them.
        ids = jnp.where(episode.mix_ratio < 1, -1, episode.class_ids)
        means, seen = recall(state["memory"], ids)
        prior = Prior(means=means, counts=state["gamma"] * seen)
        if mean == "printed":
            prior = Prior(means=state["gamma"] * means, counts=seen.astype(means.dtype))
        clusters = method.clusters(params, episode.support, prior)
        value, aux = method.score(params, clusters, episode)
        found = _prototypes(state["memory"], ids, jax.lax.stop_gradient(clusters))
        return value, replace(aux, statistics=found)

    def update(variables: Variables, statistics: ClassSums, step: Array) -> Variables:
        state = variables["state"]
        trust, peak = _trust(schedule, state["peak_rate"], step)
        trust = 1 - trust if gamma == "printed" and schedule else trust
        memory = overwritten(state["memory"], statistics)
        return variables | {"state": {"memory": memory, "gamma": trust, "peak_rate": peak}}

    return replace(head, init=init, loss=loss, update=update)


def _prototypes(memory: ClassMemory, ids: Array, clusters: Clusters) -> ClassSums:
    """Each class's clusters, as if they were one."""
    labelled = clusters.mask & (clusters.labels >= 0)
    owners = jnp.where(labelled, jnp.asarray(ids)[clusters.labels], -1)
    return class_sums(memory, owners, clusters.means, clusters.counts)


def _trust(schedule: Schedule | None, peak: Array, step: Array) -> tuple[Array, Array]:
    """γ for the update after `step`, and the peak learning rate up to then."""
    if schedule is None:
        return jnp.ones_like(peak), peak
    rate = jnp.asarray(schedule(step + 1), peak.dtype)
    peak = jnp.maximum(jnp.maximum(peak, rate), jnp.asarray(schedule(step), peak.dtype))
    return (peak - rate) / jnp.where(peak > 0, peak, 1), peak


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
