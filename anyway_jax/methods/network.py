"""The network that gradient methods fine-tune: an encoder, and a linear layer on its features."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.encoders.batch_norm import update_running, with_batch_statistics
from anyway_jax.encoders.calling import blank_padding, encode_batch, encode_each, require_company
from anyway_jax.episodes.episode import Support
from anyway_jax.methods.learner import Variables

Linear = dict[str, Array]
"""`{"kernel": [features, outputs], "bias": [outputs]}`."""


def init_linear(key: PRNGKeyArray, features: int, outputs: int, std: float | None = None) -> Linear:
    """PyTorch's default, uniform in ±1/√features; or normal weights of the given deviation."""
    if std is not None:
        kernel = std * jax.random.normal(key, (features, outputs))
        return {"kernel": kernel, "bias": jnp.zeros(outputs)}
    bound = features**-0.5
    values = jax.random.uniform(key, (features + 1, outputs), minval=-bound, maxval=bound)
    return {"kernel": values[:-1], "bias": values[-1]}


def apply_linear(layer: Linear, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
    """The logits of each row."""
    return features @ layer["kernel"] + layer["bias"][None]


def select_outputs(layer: Linear, columns: Int[Array, " way"]) -> Linear:
    """The paper's S_j, applied to the weights instead of the logits."""
    return {name: jnp.asarray(layer[name])[..., columns] for name in ("kernel", "bias")}


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """An encoder whose weights a task changes, and how its batch norm treats the queries.

    If transductive, it normalises them by their own statistics, and otherwise by the support's.
    """

    encoder: nn.Module
    transductive: bool

    def encode(
        self,
        variables: Variables,
        weights: Any,
        examples: Array,
        mask: Array | None,
        dropout_key: Array | None = None,
    ) -> tuple[Float[Array, "n features"], Any]:
        """Features under the batch's own statistics, and the moments behind those."""
        running = variables["state"]["encoder"]
        return encode_batch(self.encoder, weights, running, examples, mask, dropout_key)

    def statistics(
        self, variables: Variables, weights: Any, support: Support, dropout_key: Array | None = None
    ) -> Any:
        """What `encode_queries` needs of the support."""
        if self.transductive:
            return None
        _, moments = self.encode(variables, weights, support.examples, support.mask, dropout_key)
        return with_batch_statistics(variables["state"]["encoder"], moments)

    def encode_queries(
        self,
        variables: Variables,
        weights: Any,
        statistics: Any,
        queries: Array,
        mask: Array | None,
        dropout_key: Array | None = None,
    ) -> Float[Array, "queries features"]:
        """The queries' features."""
        if self.transductive:
            return self.encode(variables, weights, queries, mask, dropout_key)[0]
        return encode_each(self.encoder, weights, statistics, blank_padding(queries, mask))

    def is_lone(self, queries: Array, mask: Array | None) -> Bool[Array, ""] | bool:
        """Whether one query is to be normalised by itself. If that is known now, it is refused."""
        return self.transductive and require_company(queries, mask)

    def update(self, variables: Variables, moments: Any, step: Array) -> Variables:
        """Moves the running statistics, by which a trained learner serves as a plain encoder."""
        running = update_running(variables["state"]["encoder"], moments)
        return {**variables, "state": {**variables["state"], "encoder": running}}

    def embed(self, variables: Variables, examples: Array) -> Array:
        """Features under those statistics, from the weights that no task has changed."""
        weights, running = variables["params"]["encoder"], variables["state"]["encoder"]
        return encode_each(self.encoder, weights, running, examples)


def dropout_keys(key: PRNGKeyArray) -> Array:
    """A training task's keys for the dropout of its support, and of its queries."""
    return jax.random.split(jax.random.fold_in(key, 0))
