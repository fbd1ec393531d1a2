"""Cumulative supervision (BANDE, section 3.2): training remembers each class's last prototype."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.clustering import Clusters, Prior
from anyway_jax.episodes.episode import Episode
from anyway_jax.learners.class_memory import (
    Evidence,
    Memory,
    empty_memory,
    evidence,
    overwritten,
    recall,
)
from anyway_jax.learners.learner import Aux, Learner, Spec, Variables
from anyway_jax.learners.prototypes import ClusterMethod, cluster_head

Schedule = Callable[[Array], Array]


def cumulative_head(method: ClusterMethod, schedule: Schedule | None) -> Learner:
    """The method's head, with a memory that counts as γ more examples of each class in `loss`.

    A class mean becomes (γM + Σh) / (γ + n). The memory M is trusted as the embedding settles:
    γ = 1 − (learning rate) / (its peak so far), or 1 without a schedule. `adapt` never reads the
    memory, so a k-shot test stays k-shot.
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
        clusters = method.clusters(params, episode.support, prior)
        value, aux = method.score(params, clusters, episode)
        found = _prototypes(state["memory"], ids, jax.lax.stop_gradient(clusters))
        return value, replace(aux, statistics=found)

    def update(variables: Variables, statistics: Evidence, step: Array) -> Variables:
        state = variables["state"]
        gamma, peak = _trust(schedule, state["peak_rate"], step)
        memory = overwritten(state["memory"], statistics)
        return variables | {"state": {"memory": memory, "gamma": gamma, "peak_rate": peak}}

    return replace(head, init=init, loss=loss, update=update)


def _prototypes(memory: Memory, ids: Array, clusters: Clusters) -> Evidence:
    """Each class's clusters, as if they were one."""
    labelled = clusters.mask & (clusters.labels >= 0)
    owners = jnp.where(labelled, jnp.asarray(ids)[clusters.labels], -1)
    return evidence(memory, owners, clusters.means, clusters.counts)


def _trust(schedule: Schedule | None, peak: Array, step: Array) -> tuple[Array, Array]:
    """γ for the update after `step`, and the peak learning rate up to then."""
    if schedule is None:
        return jnp.ones_like(peak), peak
    rate = jnp.asarray(schedule(step + 1), peak.dtype)
    peak = jnp.maximum(jnp.maximum(peak, rate), jnp.asarray(schedule(step), peak.dtype))
    return (peak - rate) / jnp.where(peak > 0, peak, 1), peak
