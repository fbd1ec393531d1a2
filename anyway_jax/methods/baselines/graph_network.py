"""The few-shot graph network (Garcia and Bruna, 2018), with labels padded as in the BANDE paper."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.chunks import map_chunks
from anyway_jax.encoders.batch_norm import BatchNorm, update_running
from anyway_jax.encoders.calling import blank_padding, encode_batch, encode_each, init_encoder
from anyway_jax.encoders.layers import drop, require_dropout
from anyway_jax.encoders.small_networks import TORCH_DEFAULT
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.metric import SupervisedHead, metric_learner
from anyway_jax.methods.network import apply_linear, init_linear
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import accuracy, cross_entropy, from_logits
from anyway_jax.records import record, static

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


_EDGES_AT_ONCE = 2048
_VALUES_AT_ONCE = 2**22
"""Bounds the nodes and the adjacency matrices of the graphs that are held at once."""


@record
class SupportNodes:
    """The part of the graph that all queries share.

    Attributes:
        nodes: Each labelled example's embedding, followed by its padded one-hot label.
        mask: Which of them are real.
    """

    way: int = static()
    nodes: Float[Array, "labelled features"]
    mask: Bool[Array, " labelled"]


@built_in
def graph_network(
    encoder: nn.Module,
    *,
    outputs: int = 200,
    layers: int = 2,
    growth: int = 48,
    edge_width: int | None = None,
    dropout: float = 0.3,
    output_only: bool = False,
) -> Learner:
    """Passes messages between the labelled examples and one query, along learned edges.

    A node is an embedding and a one-hot label; the query's label is zeros. Each layer computes
    A = softmax(perceptron(|xᵢ − xⱼ|)) without self-edges, and appends new features made of
    [x, Ax]. A last one turns the query's [x, Ax] into logits. Unlabelled examples are ignored.

    A query costs the square of the support's size. Prediction and `output_only` take a few graphs
    at a time. Training all layers holds every edge of an episode at once, which suits small ways.

    It departs from the authors' code in its batch norm. That is taken per episode and over distinct
    pairs, where theirs spans all ordered pairs of all graphs. The first layer counts the shared
    support once, the last sees only the queries' edges, and the logits have none.

    Args:
        encoder: The embedding network. The authors' is `LeakyConvNet()`.
        outputs: The width of the labels and of the output layer, and so the largest way. An
            N-way task uses the first N.
        layers: The layers before the last.
        growth: The features that each of them appends.
        edge_width: F, for edge perceptrons of the widths 2F, 1.5F, F and F. By default the width of
            the nodes; in the last layer, of those one layer earlier.
        dropout: The share dropped in the last edge perceptron.
        output_only: Trains the output layer alone, and runs the other layers as in testing. This
            fine-tunes for a new way, in bounded memory.

    Examples:
        Any way up to `outputs` has probabilities. They mean something only after training.

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, graph_network, make_support
        >>> learner = graph_network(MLP(hidden=()), outputs=5, layers=1, growth=4, edge_width=4)
        >>> def classify(key, support, queries):
        ...     variables = learner.init(key, Spec(input_shape=(2,)))
        ...     return learner.predict(variables, learner.adapt(variables, key, support), queries)
        >>> support = make_support(np.eye(2), [0, 1])
        >>> jax.eval_shape(classify, jax.random.key(0), support, np.ones((7, 2))).log_probs.shape
        (7, 2)
    """
    method = _GraphHead(outputs, layers, growth, edge_width, dropout, output_only)
    parts = ("init", "adapt", "predict", "loss", "update", "check_way")
    head = SupervisedHead(**{name: getattr(method, name) for name in parts})
    return metric_learner(encoder, head)


@dataclasses.dataclass(frozen=True, eq=False)
class _GraphHead:
    outputs: int
    layers: int
    growth: int
    edge_width: int | None
    dropout: float
    output_only: bool

    def __post_init__(self) -> None:
        require_at_least(1, outputs=self.outputs, growth=self.growth)
        require_at_least(0, layers=self.layers)
        require_dropout(self.dropout)
        if self.edge_width is not None:
            require_at_least(1, edge_width=self.edge_width)

    def check_way(self, way: int) -> None:
        if way > self.outputs:
            raise InputError(
                f"This graph network pads its labels to {self.outputs}, too few for {way} ways. "
                "Lower the way, or train one with more learner.outputs."
            )

    def init(self, key: PRNGKeyArray, spec: Spec) -> Variables:
        width = spec.input_shape[0] + self.outputs
        perceptrons = self._perceptrons(width)
        output_key, *keys = jax.random.split(key, 1 + len(perceptrons))
        params, state = {}, {}
        for own_key, (name, (module, inputs)) in zip(keys, perceptrons.items(), strict=True):
            params[name], state[name], _ = init_encoder(module, own_key, (inputs,))
        inputs = 2 * (width + self.layers * self.growth)
        params["output"] = init_linear(output_key, inputs, self.outputs)
        return {"params": params, "state": state}

    def adapt(self, variables: Variables, key: PRNGKeyArray, support: Support) -> SupportNodes:
        self.check_way(support.way)
        labels = jax.nn.one_hot(support.labels, self.outputs, dtype=support.examples.dtype)
        nodes = blank_padding(jnp.concatenate([support.examples, labels], axis=1), support.mask)
        return SupportNodes(way=support.way, nodes=nodes, mask=support.mask)

    def predict(
        self, variables: Variables, task: SupportNodes, queries: Array, mask: Array | None = None
    ) -> Prediction:
        read = self._read_each(variables, task, blank_padding(queries, mask))
        return from_logits(apply_linear(variables["params"]["output"], read)[:, : task.way])

    def loss(self, variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        task, mask = self.adapt(variables, key, episode.support), episode.query_mask
        inputs = (variables, task, blank_padding(episode.queries, mask))
        moments: Any
        if self.output_only:
            read, moments = self._read_each(*jax.lax.stop_gradient(inputs)), {}
        else:
            read, moments = self._read_batch(*inputs, mask, key)
        logits = apply_linear(variables["params"]["output"], read)[:, : task.way]
        metrics = {"accuracy": accuracy(from_logits(logits), episode.query_labels, mask)}
        aux = Aux(metrics=metrics, statistics=jax.lax.stop_gradient(moments))
        return cross_entropy(logits, episode.query_labels, mask), aux

    def update(self, variables: Variables, statistics: Any, step: Array) -> Variables:
        return {**variables, "state": update_running(variables["state"], statistics)}

    def _perceptrons(self, width: int) -> dict[str, tuple[Perceptron, int]]:
        """Each one with the width of its input, for nodes that start at the given width."""
        found = {}
        for layer in range(self.layers + 1):
            inputs, last = width + layer * self.growth, layer == self.layers
            unit = self.edge_width or (inputs - self.growth if last and layer else inputs)
            widths, dropout = (2 * unit, 3 * unit // 2, unit, unit), self.dropout if last else 0.0
            found[f"edges_{layer}"] = (
                Perceptron(widths=widths, dropout=dropout, scores=True),
                inputs,
            )
            if not last:
                found[f"nodes_{layer}"] = Perceptron(widths=(self.growth,)), 2 * inputs
        return found

    def _read_batch(
        self, variables: Variables, task: SupportNodes, queries: Array, mask: Array, key: Array
    ) -> tuple[Array, Any]:
        """All graphs together, under their own statistics, and the moments behind those."""
        perceptrons, moments = self._perceptrons(task.nodes.shape[1]), {}

        def run(name: str, rows: Array, real: Array) -> Array:
            params, running = variables["params"][name], variables["state"][name]
            rows, moments[name] = encode_batch(
                perceptrons[name][0], params, running, rows, real, key
            )
            return rows

        how = Pass(run=run, over_edges=lambda score, pairs: score(pairs))
        return read_queries(how, *_graphs(task, queries, mask), self.layers), moments

    def _read_each(self, variables: Variables, task: SupportNodes, queries: Array) -> Array:
        """A few graphs and edges at a time, under the running statistics."""
        size, width = task.nodes.shape
        perceptrons = self._perceptrons(width)

        def run(name: str, rows: Array, real: Array) -> Array:
            params, running = variables["params"][name], variables["state"][name]
            return encode_each(perceptrons[name][0], params, running, rows)

        def read(block: Array) -> Array:
            return read_queries(how, *_graphs(task, block, jnp.ones(len(block), bool)), self.layers)

        how = Pass(run=run, over_edges=functools.partial(map_chunks, limit=_EDGES_AT_ONCE))
        return map_chunks(read, queries, max(_VALUES_AT_ONCE // ((size + 1) * (size + width)), 1))


def _graphs(task: SupportNodes, queries: Array, mask: Array) -> tuple[Array, Array]:
    """One graph per query, and which of its nodes are real."""
    unlabelled = jnp.pad(queries, [(0, 0), (0, task.nodes.shape[1] - queries.shape[1])])
    support = jnp.broadcast_to(task.nodes, (len(queries), *task.nodes.shape))
    real = mask[:, None] & jnp.append(task.mask, True)[None]
    return jnp.concatenate([support, unlabelled[:, None]], axis=1), real
