"""Reptile (Nichol, Achiam and Schulman, 2018): move the weights towards their adapted selves."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PRNGKeyArray

from anyway_jax.encoders.batch_norm import update_running, with_batch_statistics
from anyway_jax.encoders.calling import (
    blank_padding,
    encode_batch,
    encode_each,
    init_encoder,
    require_company,
)
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.methods.gradient.assignments import draw_assignments
from anyway_jax.methods.gradient.inner_adam import (
    Squares,
    absorb,
    adam_descend,
    minibatch,
    no_squares,
)
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables, built_in
from anyway_jax.methods.linear import apply_linear, init_linear, select_outputs
from anyway_jax.methods.scoring import accuracy, cross_entropy, from_logits
from anyway_jax.records import record

Parameters = dict[str, Any]
"""`{"encoder": ..., "head": ...}`."""


@record
class Tuned:
    """The result of one inner loop.

    Attributes:
        weights: The adapted encoder, and a head with one output per class.
        batch_stats: If inductive, the support's statistics, which normalise the queries.
    """

    weights: Parameters
    batch_stats: Any


@built_in
def reptile(
    encoder: nn.Module,
    *,
    outputs: int = 5,
    inner_steps: int = 5,
    inner_rate: float = 1e-3,
    inner_batch: int | None = 10,
    inner_tolerance: float | None = None,
    head_start: str = "learned",
    transductive: bool = False,
) -> Learner:
    """Fine-tunes all weights θ on the support, to φ, and takes θ − φ as the loss's gradient.

    So plain SGD at the rate ε gives θ ← θ + ε · mean(φ − θ). The loss's value is the queries'
    cross-entropy under φ, which is only logged. The inner optimizer is Adam with β₁ = 0. Its state
    is carried through training, and every test task starts from it.

    Args:
        encoder: A Linen module called as `(x, *, mask, train)`. The authors' is
            `Conv4(strided=True)`.
        outputs: The head's width. A task with fewer classes draws that many outputs.
        inner_steps: Adam steps on the support set.
        inner_rate: Their step size.
        inner_batch: The examples in each step; None takes all.
        inner_tolerance: Ends the inner loop once a step changes the mean loss by less than this.
            It needs `inner_batch=None`.
        head_start: "learned", or "random": a new head for every task, of any way.
        transductive: Normalises queries by their own batch statistics, as published, and so
            refuses a lone query. If False, by the support's, so each query is scored alone.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, reptile
        >>> key, learner = jax.random.key(0), reptile(MLP(hidden=()), inner_rate=0.01)
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    method = _Reptile(**locals())
    parts = ("init", "adapt", "predict", "loss", "update", "embed", "transductive", "check_way")
    return Learner(**{name: getattr(method, name) for name in parts})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _Reptile:
    encoder: nn.Module
    outputs: int
    inner_steps: int
    inner_rate: float
    inner_batch: int | None
    inner_tolerance: float | None
    head_start: str
    transductive: bool

    def __post_init__(self) -> None:
        require_choice("head_start", self.head_start, ("learned", "random"))
        require_at_least(1, outputs=self.outputs)
        require_at_least(0, inner_steps=self.inner_steps, inner_rate=self.inner_rate)
        require_at_least(0, inner_tolerance=self.inner_tolerance or 0)
        if self.inner_batch is not None:
            require_at_least(1, inner_batch=self.inner_batch)
            if self.inner_tolerance is not None:
                raise InputError(
                    "inner_tolerance compares the losses of two steps, so both must see the whole "
                    "support: set inner_batch=None."
                )

    def check_way(self, way: int) -> None:
        if way > self.outputs and self.head_start == "learned":
            raise InputError(
                f"This Reptile has {self.outputs} outputs, too few for {way} ways. Train a head "
                "with more outputs, or set the learner's head_start=random."
            )

    def init(self, key: PRNGKeyArray, spec: Spec) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        weights, running, features = init_encoder(self.encoder, encoder_key, spec.input_shape)
        params = {"encoder": weights, "head": init_linear(head_key, features, self.outputs)}
        return {"params": params, "state": {"encoder": running, "adam": no_squares(params)}}

    def adapt(self, variables: Variables, key: PRNGKeyArray, support: Support) -> Tuned:
        start, adam, _ = self._start(variables, key, support.way)
        weights, _ = self._inner_loop(variables, start, adam, key, support, dropout=False)
        return self._tuned(variables, weights, support)

    def predict(
        self, variables: Variables, task: Tuned, queries: Array, mask: Array | None = None
    ) -> Prediction:
        lone = self.transductive and require_company(queries, mask)
        if self.transductive:
            features, _ = self._encode(variables, task.weights, queries, mask)
        else:
            queries = blank_padding(queries, mask)
            features = encode_each(self.encoder, task.weights["encoder"], task.batch_stats, queries)
        found = from_logits(apply_linear(task.weights["head"], features))
        return dataclasses.replace(found, rejected=found.rejected | lone)

    def loss(self, variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        start, adam, columns = self._start(variables, key, episode.support.way)
        variables, episode = jax.lax.stop_gradient((variables, episode))
        weights, sums = self._inner_loop(variables, start, adam, key, episode.support, dropout=True)
        pull = optax.tree.norm(optax.tree.sub(start, weights), squared=True) / 2

        labels, mask = episode.query_labels, episode.query_mask
        task = self._tuned(variables, weights, episode.support)
        prediction = self.predict(variables, task, episode.queries, mask)
        value = cross_entropy(prediction.log_probs, labels, mask)
        _, moments = self._encode(variables, variables["params"], episode.queries, mask)
        batch_loss = self._batch_loss(variables, key, episode.support, dropout=False)
        ends = jax.lax.stop_gradient({"support_loss_before": start, "support_loss_after": weights})
        losses = {name: batch_loss(one, jnp.asarray(0))[1] for name, one in ends.items()}
        aux = Aux(
            metrics={"accuracy": accuracy(prediction, labels, mask), **losses},
            statistics={"encoder": moments, "adam": self._by_output(sums, columns)},
        )
        return value + (pull - jax.lax.stop_gradient(pull)), aux

    def update(self, variables: Variables, statistics: Any, step: Array) -> Variables:
        state = variables["state"]
        running = update_running(state["encoder"], statistics["encoder"])
        adam = absorb(state["adam"], statistics["adam"])
        return {**variables, "state": {"encoder": running, "adam": adam}}

    def embed(self, variables: Variables, examples: Array) -> Array:
        params, state = variables["params"], variables["state"]
        return encode_each(self.encoder, params["encoder"], state["encoder"], examples)

    def _start(
        self, variables: Variables, key: PRNGKeyArray, way: int
    ) -> tuple[Parameters, Squares, Int[Array, " way"]]:
        """A task's first weights, Adam's state for them, and its classes' outputs in the head."""
        self.check_way(way)
        params, adam, key = (
            variables["params"],
            variables["state"]["adam"],
            jax.random.split(key)[0],
        )
        if self.head_start == "random":
            head = init_linear(key, len(params["head"]["kernel"]), way)
            head_adam, columns = no_squares(head), jnp.full(way, self.outputs)
        else:
            columns = draw_assignments(key, self.outputs, way, 1)[0]
            head = select_outputs(params["head"], columns)
            head_adam = jax.tree.map(lambda x: jnp.take(x, columns, axis=-1), _heads(adam))
        return {**params, "head": head}, _with_heads(adam, head_adam), columns

    def _by_output(self, sums: Squares, columns: Array) -> Squares:
        """Moves the head's sums to the outputs that they are about. A random head has none."""

        def spread(x: Array) -> Array:
            wide = jnp.zeros((*x.shape[:-1], self.outputs), x.dtype)
            return wide.at[..., columns].set(x, mode="drop")

        return _with_heads(sums, jax.tree.map(spread, _heads(sums)))

    def _inner_loop(
        self,
        variables: Variables,
        start: Parameters,
        adam: Squares,
        key: PRNGKeyArray,
        support: Support,
        *,
        dropout: bool,
    ) -> tuple[Parameters, Squares]:
        variables, start, adam, support = jax.lax.stop_gradient((variables, start, adam, support))
        return adam_descend(
            self._batch_loss(variables, key, support, dropout=dropout),
            start,
            adam,
            rate=self.inner_rate,
            steps=self.inner_steps,
            tolerance=self.inner_tolerance,
        )

    def _batch_loss(
        self, variables: Variables, key: PRNGKeyArray, support: Support, *, dropout: bool
    ) -> Callable[[Parameters, Array], tuple[Array, Array]]:
        """`(weights, step) -> (sum, mean)` of the losses in that inner step's batch."""
        order_key, dropout_key = jax.random.split(jax.random.split(key)[1])

        def batch_loss(weights: Parameters, step: Array) -> tuple[Array, Array]:
            examples, labels, mask = support.examples, support.labels, support.mask
            if self.inner_batch is not None:
                rows, mask = minibatch(order_key, jnp.asarray(mask), self.inner_batch, step)
                examples, labels = jnp.asarray(examples)[rows], jnp.asarray(labels)[rows]
            key = jax.random.fold_in(dropout_key, step) if dropout else None
            features, _ = self._encode(variables, weights, examples, mask, key)
            mean = cross_entropy(apply_linear(weights["head"], features), labels, mask)
            # The authors descend the sum, and Adam's stored state makes that scale matter.
            return mean * mask.sum(), mean

        return batch_loss

    def _tuned(self, variables: Variables, weights: Parameters, support: Support) -> Tuned:
        if self.transductive:
            return Tuned(weights=weights, batch_stats=None)
        _, moments = self._encode(variables, weights, support.examples, support.mask)
        stats = with_batch_statistics(variables["state"]["encoder"], moments)
        return Tuned(weights=weights, batch_stats=stats)

    def _encode(
        self,
        variables: Variables,
        weights: Parameters,
        examples: Array,
        mask: Array | None,
        dropout_key: Array | None = None,
    ) -> tuple[Array, Any]:
        running = variables["state"]["encoder"]
        return encode_batch(self.encoder, weights["encoder"], running, examples, mask, dropout_key)


def _heads(squares: Squares) -> Squares:
    return {kind: tree["head"] for kind, tree in squares.items()}


def _with_heads(squares: Squares, heads: Squares) -> Squares:
    return {kind: {**tree, "head": heads[kind]} for kind, tree in squares.items()}
