"""Bayesian nonparametric deep embedding (BANDE): as many clusters per class as the data ask for.

An episode is the paper's Algorithm 1. Its first half clusters the support, and is `algorithm_1` in
clustering/algorithm.py, beside the threshold λ. Its second half is `all_clusters_loss` here,
though the default is `best_per_class_loss`, as in the authors' code.
`cumulative_head` is section 3.2's BANDE-C.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.clustering import Clusters, Prior, crp, dp_means
from anyway_jax.clustering.chinese_restaurant import COMPONENTS, require_epsilon
from anyway_jax.clustering.dpmeans import COMPARISONS
from anyway_jax.clustering.points import Points, require_count, require_positive
from anyway_jax.episodes.episode import Episode
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.methods.class_memory import (
    ClassMemory,
    ClassSums,
    class_sums,
    empty_memory,
    overwritten,
    recall,
)
from anyway_jax.methods.heads.prototypes import (
    ClusterMethod,
    Params,
    Positive,
    best_per_class_loss,
    cluster_head,
)
from anyway_jax.methods.learner import Aux, Learner, Spec, Variables
from anyway_jax.methods.metric import metric_learner, settings_as
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import ABSENT, cross_entropy, largest
from anyway_jax.methods.semantics import with_semantic_memory

Schedule = Callable[[Array], Array]

PAPER_VARIANCE = 5.0
"""Where σ starts in the paper's Omniglot runs."""


def all_clusters_loss(
    logits: Float[Array, "queries slots"],
    clusters: Clusters,
    labels: Int[Array, " queries"],
    mask: Bool[Array, " queries"],
) -> Float[Array, ""]:
    """Algorithm 1's J: the best cluster of a query's class, against every one of another label."""
    own = labels[:, None] == clusters.labels[None]
    best = largest(jnp.where(own, logits, ABSENT), 1)
    contest = jnp.concatenate([best[:, None], jnp.where(own, ABSENT, logits)], 1)
    return cross_entropy(contest, jnp.zeros_like(labels), mask)


_LOSSES = {"best-per-class": best_per_class_loss, "all-clusters": all_clusters_loss}


@built_in
def bande_head(
    *,
    clustering: str = "hard-soft",
    alpha: float | None = None,
    threshold: float | None = None,
    variance: float | None = None,
    unlabelled_variance: float | None = None,
    learn_variance: bool = True,
    learn_unlabelled_variance: bool = False,
    loss: str = "best-per-class",
    compare_with: str = "clusters",
    epsilon: float = 0.5,
    components: str = "predictive",
    capacity: int = 1024,
    cumulative: bool = False,
    semantic_weight: float = 0.0,
    semantic_rate: float = 0.01,
    schedule: Schedule | None = None,
    cumulative_mean: str = "corrected",
    cumulative_gamma: str = "corrected",
) -> Learner:
    """Clusters the labelled and unlabelled embeddings together; a query takes its best cluster.

    A class may get several clusters, and examples of other classes get unlabelled ones. A query
    that an unlabelled cluster wins is `rejected`. The task is an `anyway_jax.clustering.Clusters`.

    By default λ and σ are measured in each episode, as in `dp_means`. The paper's settings for
    Omniglot are `alpha=0.1, variance=5.0, unlabelled_variance=5.0`.

    Args:
        clustering: "hard-soft" and "hard-hard" are `dp_means` with soft or hard assignment, and
            "soft-soft" is `crp`. Hard-hard learns no variance.
        alpha: α, the concentration. It makes λ the paper's `creation_threshold`, and a larger one
            opens more clusters. In soft-soft, None is 1.
        threshold: λ, the squared distance beyond which a cluster opens.
        variance: σ_l, the variance of labelled clusters; σ in soft-soft. Beside `alpha` or
            `unlabelled_variance`, None is the paper's 5.
        unlabelled_variance: σ_u, that of unlabelled clusters; σ₀ in soft-soft. None follows σ_l.
        learn_variance: Whether the optimizer trains σ_l. It starts at 5 unless given, and once
            trained it scores the queries in place of the measured one.
        learn_unlabelled_variance: Whether it trains σ_u.
        loss: What the best true-class cluster competes with: the best cluster of each other label
            ("best-per-class", the authors' code), or all of theirs ("all-clusters", the paper).
        compare_with: "clusters" or "class-mean", as in `dp_means`.
        epsilon: The share that opens a cluster in soft-soft.
        components: "predictive", "fixed" or "posterior" in soft-soft, as in `crp`.
        capacity: How many clusters may open beside the class means. A support of no more examples
            never overflows, and `grow` doubles it.
        cumulative: Whether training counts each class's last prototype as up to one more example
            (BANDE-C).
        semantic_weight: The weight of `with_semantic_memory`'s penalty; 0 leaves it out.
        semantic_rate: The step of that memory's moving average.
        schedule: The optimizer's learning rate at each step. The cumulative memory weighs
            1 − rate / peak rate, which is nothing until the rate falls, or 1 without a schedule.
            A config with a constant rate gives none.
        cumulative_mean: "printed" divides by n + 1, as the paper does, and not by n + γ.
        cumulative_gamma: "printed" weighs the memory by rate / peak rate, as the paper does.

    Examples:
        Class 0 lies at 0 and at 20, and keeps a cluster at each. Its mean would be at class 1:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, bande_head, make_support
        >>> key, head = jax.random.key(0), bande_head()
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> support = make_support(np.float32([[0, 1, 20, 21, 10, 11]]).T, [0, 0, 0, 0, 1, 1])
        >>> clusters = jax.jit(head.adapt)(variables, key, support)
        >>> prediction = jax.jit(head.predict)(variables, clusters, np.array([[19.0], [11.0]]))
        >>> prediction.log_probs.argmax(1).tolist()
        [0, 1]
    """
    require_forms(cumulative, *(forms := (cumulative_mean, cumulative_gamma)))
    require_choice("loss", loss, _LOSSES)
    require_count(1, capacity=capacity)
    cluster = _clustering(clustering, alpha, threshold, compare_with, epsilon, components)
    soft = clustering != "hard-hard"
    measured = variance is None and alpha is None and unlabelled_variance is None
    sigmas = [
        Positive(
            "variance", PAPER_VARIANCE if variance is None else variance, soft and learn_variance
        )
    ]
    if unlabelled_variance is not None:
        learned = soft and learn_unlabelled_variance
        sigmas.append(Positive("unlabelled_variance", unlabelled_variance, learned))

    def fit(
        capacity: int, params: Params, points: Points, way: int, prior: Prior | None
    ) -> Clusters:
        slots = min(capacity, len(points.mask))  # a point opens at most one cluster
        data = (points.values, points.labels, points.mask)
        found = partial(cluster, *data, way=way, capacity=slots, prior=prior)
        values = [sigma.read(params) for sigma in sigmas]
        if measured:
            return _as_learned(found(), params["log_variance"]) if sigmas[0].learned else found()
        if clustering == "soft-soft":
            return found(variance=values[0], base_variance=values[-1])
        return found(**{sigma.name: value for sigma, value in zip(sigmas, values, strict=True)})

    def metrics(params: Params, clusters: Clusters) -> dict[str, Array]:
        values = {
            "overflow": clusters.overflow,
            "clusters": jnp.sum(clusters.mask),
            "unlabelled_clusters": jnp.sum(clusters.mask & (clusters.labels < 0)),
            **{sigma.name: sigma.read(params) for sigma in sigmas if sigma.learned},
        }
        return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}

    def sized(capacity: int) -> Learner:
        method = ClusterMethod(
            fit=partial(fit, capacity), settings=tuple(sigmas), loss=_LOSSES[loss], metrics=metrics
        )
        head = cumulative_head(method, schedule, *forms) if cumulative else cluster_head(method)
        return replace(head, grow=lambda: sized(2 * capacity))

    return with_semantic_memory(sized(capacity), weight=semantic_weight, rate=semantic_rate)


@settings_as(bande_head)
def bande(encoder: nn.Module, **settings: Any) -> Learner:
    """BANDE: an encoder, and then `bande_head(**settings)`.

    Examples:
        The last query is far from both classes, and beside an unlabelled example:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, bande, make_support
        >>> key, learner = jax.random.key(0), bande(MLP(hidden=()), capacity=4)
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> support = make_support(np.eye(2), [0, 1], unlabelled=[[9.0, 9.0]])
        >>> task = jax.jit(learner.adapt)(variables, key, support)
        >>> queries = np.array([[0.1, 0.9], [8.0, 9.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).rejected.tolist()
        [False, True]
    """
    return metric_learner(encoder, bande_head(**settings))


def require_forms(cumulative: bool, mean: str, gamma: str) -> None:
    """Refuses an unknown form, and one that would have no effect."""
    for name, form in (("cumulative_mean", mean), ("cumulative_gamma", gamma)):
        require_choice(name, form, ("corrected", "printed"))
        if form == "printed" and not cumulative:
            raise InputError(f"{name} has no effect without cumulative=True. Set that too.")


def cumulative_head(
    method: ClusterMethod, schedule: Schedule | None, mean: str, gamma: str
) -> Learner:
    """BANDE-C: in `loss`, each class's remembered prototype counts as γ more of its examples.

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


def _as_learned(clusters: Clusters, log_variance: Array) -> Clusters:
    """Scores by the learned σ instead of the measured one, once training has moved it."""
    moved = log_variance - math.log(PAPER_VARIANCE)
    learned = jnp.exp(log_variance) / clusters.variances[0]
    # Until then the factor is 1, but has a gradient.
    factor = jnp.where(jnp.abs(moved) < 1e-6, jnp.exp(moved), learned)
    return replace(clusters, variances=factor * clusters.variances)


def _clustering(
    name: str,
    alpha: float | None,
    threshold: float | None,
    compare_with: str,
    epsilon: float,
    components: str,
) -> Callable[..., Clusters]:
    """The variant's function, with its settings checked now rather than at the first episode."""
    require_choice("clustering", name, ("hard-soft", "hard-hard", "soft-soft"))
    require_choice("compare_with", compare_with, COMPARISONS)
    require_choice("components", components, COMPONENTS)
    require_positive(alpha=alpha)
    require_epsilon(epsilon)
    if name == "soft-soft":
        if threshold is not None:
            raise InputError("Soft-soft clustering has no threshold. Set alpha or epsilon instead.")
        return partial(crp, alpha=alpha or 1.0, epsilon=epsilon, components=components)
    if threshold is not None:
        require_at_least(0, threshold=threshold)
    assignment = name.removeprefix("hard-")
    return partial(
        dp_means, alpha=alpha, threshold=threshold, assignment=assignment, compare_with=compare_with
    )
