"""Bayesian nonparametric deep embedding (BANDE): as many clusters per class as the data ask for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax.clustering import Clusters, Prior, crp, dp_means
from anyway_jax.clustering.chinese_restaurant import COMPONENTS, require_epsilon
from anyway_jax.clustering.dpmeans import COMPARISONS
from anyway_jax.clustering.points import Points, require_count, require_positive
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.learners.heads.memories import cumulative_head, require_forms, with_semantic_memory
from anyway_jax.learners.heads.prototypes import (
    LOSSES,
    ClusterMethod,
    Params,
    Positive,
    cluster_head,
)
from anyway_jax.learners.learner import Learner, built_in
from anyway_jax.learners.metric import metric_learner


@built_in
def bande_head(
    *,
    clustering: str = "hard-soft",
    alpha: float = 0.1,
    threshold: float | None = None,
    variance: float = 5.0,
    unlabelled_variance: float | None = 5.0,
    learn_variance: bool = True,
    learn_unlabelled_variance: bool = False,
    loss: str = "best-per-class",
    compare_with: str = "clusters",
    epsilon: float = 1e-3,
    components: str = "fixed",
    capacity: int = 1024,
    cumulative: bool = False,
    semantic_weight: float = 0.0,
    semantic_rate: float = 0.01,
    schedule: Callable[[Array], Array] | None = None,
    cumulative_mean: str = "corrected",
    cumulative_gamma: str = "corrected",
) -> Learner:
    """`bande` on embeddings. Its task is a `Clusters`.

    Examples:
        Class 0 lies at 0 and at 20, and keeps a cluster at each. Its mean would be at class 1:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, bande_head, make_support
        >>> key, head = jax.random.key(0), bande_head(threshold=4.0, capacity=4)
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> support = make_support([[0.0], [20.0], [10.0]], [0, 0, 1])
        >>> clusters = jax.jit(head.adapt)(variables, key, support)
        >>> prediction = jax.jit(head.predict)(variables, clusters, np.array([[19.0], [11.0]]))
        >>> prediction.log_probs.argmax(1).tolist()
        [0, 1]
    """
    require_forms(cumulative, *(forms := (cumulative_mean, cumulative_gamma)))
    require_choice("loss", loss, LOSSES)
    require_count(1, capacity=capacity)
    cluster = _clustering(clustering, alpha, threshold, compare_with, epsilon, components)
    soft = clustering != "hard-hard"
    sigma_u = sigma_l = Positive("variance", variance, soft and learn_variance)
    if unlabelled_variance is not None:
        learned = soft and learn_unlabelled_variance
        sigma_u = Positive("unlabelled_variance", unlabelled_variance, learned)
    second = "base_variance" if clustering == "soft-soft" else "unlabelled_variance"

    def fit(
        capacity: int, params: Params, points: Points, way: int, prior: Prior | None
    ) -> Clusters:
        variances = {"variance": sigma_l.read(params), second: sigma_u.read(params)}
        slots = min(capacity, len(points.mask))  # a point opens at most one cluster
        data = (points.values, points.labels, points.mask)
        return cluster(*data, way=way, capacity=slots, prior=prior, **variances)

    def metrics(params: Params, clusters: Clusters) -> dict[str, Array]:
        values = {
            "overflow": clusters.overflow,
            "clusters": jnp.sum(clusters.mask),
            "unlabelled_clusters": jnp.sum(clusters.mask & (clusters.labels < 0)),
            **{sigma.name: sigma.read(params) for sigma in (sigma_l, sigma_u) if sigma.learned},
        }
        return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}

    def sized(capacity: int) -> Learner:
        method = ClusterMethod(
            fit=partial(fit, capacity), settings=(sigma_l, sigma_u), loss=loss, metrics=metrics
        )
        head = cumulative_head(method, schedule, *forms) if cumulative else cluster_head(method)
        return replace(head, grow=lambda: sized(2 * capacity))

    return with_semantic_memory(sized(capacity), weight=semantic_weight, rate=semantic_rate)


def _clustering(
    name: str,
    alpha: float,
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
        return partial(crp, alpha=alpha, epsilon=epsilon, components=components)
    if threshold is not None:
        require_at_least(0, threshold=threshold)
    assignment = name.removeprefix("hard-")
    return partial(
        dp_means, alpha=alpha, threshold=threshold, assignment=assignment, compare_with=compare_with
    )


def bande(
    encoder: nn.Module,
    *,
    clustering: str = "hard-soft",
    alpha: float = 0.1,
    threshold: float | None = None,
    variance: float = 5.0,
    unlabelled_variance: float | None = 5.0,
    learn_variance: bool = True,
    learn_unlabelled_variance: bool = False,
    loss: str = "best-per-class",
    compare_with: str = "clusters",
    epsilon: float = 1e-3,
    components: str = "fixed",
    capacity: int = 1024,
    cumulative: bool = False,
    semantic_weight: float = 0.0,
    semantic_rate: float = 0.01,
    schedule: Callable[[Array], Array] | None = None,
    cumulative_mean: str = "corrected",
    cumulative_gamma: str = "corrected",
) -> Learner:
    """Clusters the labelled and unlabelled embeddings together; a query takes its best cluster.

    A class may get several clusters, and examples of other classes get unlabelled ones. A query
    that an unlabelled cluster wins is `rejected`. The task is an `anyway_jax.clustering.Clusters`.
    The defaults are the paper's settings for Omniglot.

    Args:
        encoder: The embedding network.
        clustering: "hard-soft" and "hard-hard" are `dp_means` with soft or hard assignment, and
            "soft-soft" is `crp`. Hard-hard learns no variance.
        alpha: α, the concentration. A larger one opens more clusters.
        threshold: λ, the squared distance beyond which a cluster opens. None estimates it in each
            episode, by `creation_threshold`.
        variance: σ_l, the variance of labelled clusters; σ in soft-soft.
        unlabelled_variance: σ_u, that of unlabelled clusters; σ₀ in soft-soft. None makes it
            σ_l, as learned, which finds far more unknown classes once σ_l has shrunk.
        learn_variance: Whether the optimizer trains σ_l.
        learn_unlabelled_variance: Whether it trains σ_u.
        loss: What the best true-class cluster competes with: the best cluster of each other label
            ("best-per-class", the authors' code), or all of theirs ("all-clusters", the paper).
        compare_with: "clusters" or "class-mean", as in `dp_means`.
        epsilon: The share that opens a cluster in soft-soft.
        components: "fixed" or "posterior" in soft-soft, as in `crp`. Under "posterior", one class
            takes most unlabelled embeddings of an untrained encoder, and training stalls.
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
    settings = dict(locals())
    return metric_learner(settings.pop("encoder"), bande_head(**settings))
