"""Message passing for the graph network: one graph per query, over the support and that query."""

import dataclasses
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.encoders.baseline_networks import TORCH_DEFAULT
from anyway_jax.encoders.batch_norm import BatchNorm
from anyway_jax.encoders.dropout import drop

Nodes = Float[Array, "graphs nodes features"]
"""Each graph's nodes: the support's, and last its query."""


class Perceptron(nn.Module, kw_only=True):
    """Dense layers with batch normalisation and a leaky ReLU, called as an encoder is.

    Attributes:
        widths: Those of the layers.
        dropout: The share dropped after the first layer.
        scores: Whether a last linear layer turns each row into one number.
    """

    widths: tuple[int, ...]
    dropout: float = 0.0
    scores: bool = False

    @nn.compact
    def __call__(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        # No layer has a bias: batch normalisation would cancel it, and so would a softmax.
        for index, width in enumerate(self.widths):
            x = nn.Dense(width, False, kernel_init=TORCH_DEFAULT, name=f"dense_{index}")(x)
            x = nn.leaky_relu(BatchNorm(name=f"norm_{index}")(x, mask=mask, train=train))
            x = drop(self, x, 0.0 if index else self.dropout, mask=mask, train=train)
        return nn.Dense(1, False, kernel_init=TORCH_DEFAULT, name="score")(x) if self.scores else x


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass:
    """How the perceptrons are run, which differs between training and testing.

    Attributes:
        run: `(name, rows, mask) -> rows` applies one.
        over_edges: `(function, pairs) -> scores` applies a function to all pairs, or to blocks.
    """

    run: Callable[[str, Array, Array], Array]
    over_edges: Callable[[Callable[[Array], Array], Array], Array]


def read_queries(
    how: Pass, nodes: Nodes, mask: Bool[Array, "graphs nodes"], layers: int
) -> Float[Array, "graphs double_features"]:
    """What the output layer sees: [x, Ax] at each query, after `layers` rounds of messages."""
    for layer in range(layers):
        scores = _all_scores(how, f"edges_{layer}", nodes, mask, same_support=not layer)
        others = mask[:, None] & ~jnp.eye(mask.shape[1], dtype=bool)[None]
        both = jnp.concatenate([nodes, _adjacency(scores, others) @ nodes], axis=-1)
        new = how.run(f"nodes_{layer}", jax.lax.collapse(both, 0, 2), mask.ravel())
        nodes = jnp.concatenate([nodes, new.reshape(*mask.shape, new.shape[-1])], axis=-1)
    # Only the query's output is read, so the last layer needs only the query's edges.
    (scores,) = _scores(how, f"edges_{layers}", nodes, mask, [_query_pairs(*mask.shape)])
    messages = jnp.einsum("gn,gnf->gf", _adjacency(scores, mask[:, :-1]), nodes[:, :-1])
    return jnp.concatenate([nodes[:, -1], messages], axis=-1)


def _adjacency(scores: Array, allowed: Array) -> Array:
    return jax.nn.softmax(jnp.where(allowed, scores, -1e30)) * allowed


def _all_scores(
    how: Pass, name: str, nodes: Nodes, mask: Array, *, same_support: bool
) -> Float[Array, "graphs nodes nodes"]:
    """Scores each pair once, as |xᵢ − xⱼ| is symmetric.

    Before the first messages, the support is the same in all graphs, and one stands for all.
    """
    graphs, size = mask.shape
    rows, columns = np.triu_indices(size - 1, 1)
    scored = jnp.argmax(mask[:, -1], keepdims=True) if same_support else jnp.arange(graphs)
    pairs = size * scored[:, None, None] + np.stack([rows, columns], axis=-1)[None]
    among, towards = _scores(how, name, nodes, mask, [pairs, _query_pairs(graphs, size)])
    upper = jnp.zeros((len(among), size, size), among.dtype).at[:, rows, columns].set(among)
    upper = jnp.broadcast_to(upper, (graphs, size, size)).at[:, :-1, -1].set(towards)
    return upper + upper.swapaxes(1, 2)


def _query_pairs(graphs: int, size: int) -> Int[Array, "graphs support 2"]:
    pairs = np.stack([np.arange(size - 1), np.full(size - 1, size - 1)], axis=-1)
    return size * jnp.arange(graphs)[:, None, None] + pairs[None]


def _scores(how: Pass, name: str, nodes: Nodes, mask: Array, groups: list[Array]) -> list[Array]:
    """The perceptron's score of |xᵢ − xⱼ|, for groups of pairs of node numbers, as one batch."""
    table, real = jax.lax.collapse(nodes, 0, 2), mask.ravel()

    def score(pairs: Array) -> Array:
        differences = jnp.abs(table[pairs[:, 0]] - table[pairs[:, 1]])
        return how.run(name, differences, real[pairs].all(axis=1))[:, 0]

    scores = how.over_edges(score, jnp.concatenate([pairs.reshape(-1, 2) for pairs in groups]))
    ends = np.cumsum([math.prod(pairs.shape[:2]) for pairs in groups])
    parts = jnp.split(scores, ends[:-1])
    return [part.reshape(pairs.shape[:2]) for part, pairs in zip(parts, groups, strict=True)]
