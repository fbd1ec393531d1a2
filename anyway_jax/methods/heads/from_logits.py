"""A whole head from the one function in which most metric methods differ."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.building import make_support
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.metric import SupervisedHead
from anyway_jax.methods.scoring import ABSENT, accuracy, cross_entropy, from_logits


def make_head(
    logits: Callable[..., Array],
    *,
    params: Mapping[str, Any] | None = None,
    transductive: bool = False,
) -> Learner:
    """A head for `metric_learner`, trained by cross-entropy.

    Args:
        logits: `(params, support, queries) -> [queries, way]`, on embeddings. It must leave out the
            rows that the support's masks mark as padding. A class without a real example gets no
            probability, whatever its score.
        params: The initial values of what the optimizer should train, by name.
        transductive: Whether a query's scores may depend on the other queries. If so, `logits`
            gets the mask of the real queries as a fourth argument. If not, `init` tries the
            function on random embeddings, and refuses one that lets the queries interact.

    Examples:
        The nearest class mean, by the city-block distance:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, clustering, make_head, make_support
        >>> def logits(params, support, queries):
        ...     rows = support.examples, support.labels, support.mask
        ...     means, _ = clustering.class_means(*rows, way=support.way)
        ...     return -params["scale"] * abs(queries[:, None] - means[None]).sum(-1)
        >>> key, head = jax.random.key(0), make_head(logits, params={"scale": 1.0})
        >>> variables = head.init(key, Spec(input_shape=(1,)))
        >>> task = head.adapt(variables, key, make_support([[0.0], [2.0], [9.0]], [0, 0, 1]))
        >>> jax.jit(head.predict)(variables, task, np.array([[3.0], [8.0]])).cluster.tolist()
        [0, 1]
    """
    head = head_of_logits(logits, params, transductive)
    if transductive:
        return head
    require_inductive = functools.cache(functools.partial(_require_inductive, head))

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        # In another thread, since this one may be tracing.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(require_inductive, spec).result()
        return head.init(key, spec)

    return replace(head, init=init)


def _require_inductive(head: Learner, spec: Spec) -> None:
    draws = np.random.default_rng(0).standard_normal((3, 16, *spec.input_shape), np.float32)
    support = make_support(draws[0, :15], np.arange(15) // 5, unlabelled=draws[0, 15:])
    queries = np.stack([draws[1], np.concatenate([draws[1, :1], 1 + 2 * draws[2, 1:]])])

    @jax.jit
    def first_scores(queries: Array) -> Array:
        variables = head.init(jax.random.key(0), spec)
        return head.predict(variables, support, queries).log_probs[0]

    try:
        alone, among_others = map(first_scores, queries)
    except (TypeError, ValueError, IndexError, AssertionError):
        return  # It may be written for other sizes. A real fault shows in the first real call.
    if not np.allclose(alone, among_others, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise InputError(
            "This head's scores for a query depend on the other queries, so its results would be "
            "reported as inductive although they are not. Pass make_head(..., transductive=True); "
            "the function then gets the queries' mask as a fourth argument."
        )


def supervised_head(
    logits: Callable[..., Array],
    params: Mapping[str, Any] | None = None,
    transductive: bool = False,
) -> Learner:
    """`head_of_logits`, for a function that never reads unlabelled examples."""
    head = head_of_logits(logits, params, transductive)
    return SupervisedHead(**{field.name: getattr(head, field.name) for field in fields(head)})


def head_of_logits(
    logits: Callable[..., Array], params: Mapping[str, Any] | None, transductive: bool = False
) -> Learner:
    """`make_head`, for a function that is known to be what it says."""

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        values = jax.tree.map(lambda value: jnp.asarray(value, jnp.float32), dict(params or {}))
        return {"params": values, "state": {}}

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Support:
        return replace(
            support,
            examples=blank_padding(support.examples, support.mask),
            unlabelled=blank_padding(support.unlabelled, support.unlabelled_mask),
        )

    def predict(
        variables: Variables, task: Support, queries: Array, mask: Array | None = None
    ) -> Prediction:
        real = jnp.ones(len(queries), bool) if mask is None else mask
        inputs = (variables["params"], task, blank_padding(queries, mask))
        scores = logits(*inputs, real) if transductive else logits(*inputs)
        if scores.shape != (len(queries), task.way):
            raise InputError(
                f"A head's function must return [queries, way], which here is "
                f"{(len(queries), task.way)}, but returns {scores.shape}."
            )
        members = task.mask[:, None] & (task.labels[:, None] == jnp.arange(task.way)[None])
        return from_logits(jnp.where(members.any(0)[None], scores, ABSENT))

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        labels, mask = episode.query_labels, episode.query_mask
        prediction = predict(
            variables, adapt(variables, key, episode.support), episode.queries, mask
        )
        metrics = {"accuracy": accuracy(prediction, labels, mask)}
        return cross_entropy(prediction.log_probs, labels, mask), Aux(metrics=metrics)

    return Learner(init=init, adapt=adapt, predict=predict, loss=loss, transductive=transductive)
