"""A whole head from the one function in which most metric methods differ."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.learners.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.learners.scoring import accuracy, cross_entropy, from_logits


def make_head(
    logits: Callable[[Any, Support, Array], Array], *, params: Mapping[str, Any] | None = None
) -> Learner:
    """A head for `metric_learner`, trained by cross-entropy.

    Args:
        logits: `(params, support, queries) -> [queries, way]`, on embeddings. It must score each
            query alone, and leave out the rows that the support's masks mark as padding.
        params: The initial values of what the optimizer should train, by name.
    """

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
        return from_logits(logits(variables["params"], task, blank_padding(queries, mask)))

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        labels, mask = episode.query_labels, episode.query_mask
        prediction = predict(
            variables, adapt(variables, key, episode.support), episode.queries, mask
        )
        metrics = {"accuracy": accuracy(prediction, labels, mask)}
        return cross_entropy(prediction.log_probs, labels, mask), Aux(metrics=metrics)

    return Learner(init=init, adapt=adapt, predict=predict, loss=loss)
