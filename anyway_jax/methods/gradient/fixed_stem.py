"""A gradient learner whose inner loop leaves the encoder's first blocks alone."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.encoders.calling import blank_padding, encode_each, split_encoder
from anyway_jax.encoders.foreign import call_module
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.methods.learner import Aux, Learner, Prediction, Task, Variables


def behind_fixed_blocks(
    method: Callable[[nn.Module], Learner], encoder: nn.Module, blocks: int
) -> Learner:
    """The method on the rest of the encoder, fed by its first blocks.

    Those use their stored statistics and are the same for every task, so a test passes each image
    through them only once. The outer loop still trains them. The variables are the whole method's.
    """
    first, rest = split_encoder(encoder, blocks)
    return _behind(first, method(encoder), method(rest))


def _behind(first: nn.Module, whole: Learner, inner: Learner) -> Learner:
    def stem(variables: Variables, examples: Array, mask: Array | None = None) -> Array:
        params, running = variables["params"]["encoder"], variables["state"]["encoder"]
        return encode_each(first, params, running, blank_padding(examples, mask), call_module)

    def through(variables: Variables, support: Support) -> Support:
        maps = stem(variables, support.examples, support.mask)
        return replace(
            support, examples=maps, unlabelled=maps[:0], unlabelled_mask=support.unlabelled_mask[:0]
        )

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Task:
        return inner.adapt(variables, key, through(variables, support))

    def predict(variables: Variables, task: Any, queries: Array, mask: Any = None) -> Prediction:
        return inner.predict(variables, task, stem(variables, queries, mask), mask)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        queries = stem(variables, episode.queries, episode.query_mask)
        mapped = replace(episode, support=through(variables, episode.support), queries=queries)
        return inner.loss(variables, key, mapped)

    pad = inner.padded
    padded = pad and functools.cache(lambda ways: _behind(first, whole, pad(ways)))
    return replace(
        whole, adapt=adapt, predict=predict, loss=loss, head=inner, stem=stem, padded=padded
    )
