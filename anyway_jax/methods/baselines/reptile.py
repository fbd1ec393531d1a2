"""Reptile (Nichol, Achiam and Schulman, 2018): move the weights towards their adapted selves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from anyway_jax.encoders.batch_norm import per_channel
from anyway_jax.encoders.calling import init_encoder
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.maml import draw_assignments
from anyway_jax.methods.network import Body, apply_linear, init_linear, select_outputs
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import accuracy, cross_entropy, from_logits
from anyway_jax.records import record

_DECAY, _EPSILON = 0.999, 1e-8

Squares = dict[str, Any]
"""`{"squares": ..., "steps": ...}`, each a tree like the weights: squared gradients, and how many.

Steps are counted for each output, which is a leaf's last axis. So a new head that joins a trained
encoder gets its own bias correction, and outputs that a task leaves out do not age.
"""

Parameters = dict[str, Any]
"""`{"encoder": ..., "head": ...}`."""


@record
class Tuned:
    """The result of one inner loop.

    Attributes:
        weights: The adapted encoder, and a head with one output per class.
        statistics: If inductive, the support's statistics, which normalise the queries.
    """

    weights: Parameters
    statistics: Any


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

    It departs from the authors' code in three ways. All tasks of a batch start from the same state
    of Adam, which then takes in their mean squared gradient; theirs pass it from task to task. A
    batch that is larger than the support takes each example once. And the inductive form uses the
    support's statistics, where theirs normalises the support and one query together.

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
    require_choice("head_start", head_start, ("learned", "random"))
    require_at_least(1, outputs=outputs)
    require_at_least(0, inner_steps=inner_steps, inner_rate=inner_rate)
    require_at_least(0, inner_tolerance=inner_tolerance or 0)
    if inner_batch is not None:
        require_at_least(1, inner_batch=inner_batch)
        if inner_tolerance is not None:
            raise InputError(
                "inner_tolerance compares the losses of two steps, so both must see the whole "
                "support: set inner_batch=None."
            )
    body = Body(encoder, transductive)

    def check_way(way: int) -> None:
        if way > outputs and head_start == "learned":
            raise InputError(
                f"This Reptile has {outputs} outputs, too few for {way} ways. Train a head "
                "with more outputs, or set the learner's head_start=random."
            )

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        weights, running, features = init_encoder(encoder, encoder_key, spec.input_shape)
        params = {"encoder": weights, "head": init_linear(head_key, features, outputs)}
        return {"params": params, "state": {"encoder": running, "adam": no_squares(params)}}

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Tuned:
        start, adam, _ = first_weights(variables, key, support.way)
        weights, _ = fine_tune(variables, start, adam, key, support, dropout=False)
        return tuned(variables, weights, support)

    def predict(
        variables: Variables, task: Tuned, queries: Array, mask: Array | None = None
    ) -> Prediction:
        lone = body.is_lone(queries, mask)
        features = body.encode_queries(
            variables, task.weights["encoder"], task.statistics, queries, mask
        )
        found = from_logits(apply_linear(task.weights["head"], features))
        return replace(found, rejected=found.rejected | lone)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        start, adam, columns = first_weights(variables, key, episode.support.way)
        variables, episode = jax.lax.stop_gradient((variables, episode))
        weights, sums = fine_tune(variables, start, adam, key, episode.support, dropout=True)
        pull = optax.tree.norm(optax.tree.sub(start, weights), squared=True) / 2

        labels, mask = episode.query_labels, episode.query_mask
        task = tuned(variables, weights, episode.support)
        prediction = predict(variables, task, episode.queries, mask)
        value = cross_entropy(prediction.log_probs, labels, mask)
        _, moments = body.encode(variables, variables["params"]["encoder"], episode.queries, mask)
        batch_loss = step_loss(variables, key, episode.support, dropout=False)
        ends = jax.lax.stop_gradient({"support_loss_before": start, "support_loss_after": weights})
        losses = {name: batch_loss(one, jnp.asarray(0))[1] for name, one in ends.items()}
        aux = Aux(
            metrics={"accuracy": accuracy(prediction, labels, mask), **losses},
            statistics={"encoder": moments, "adam": by_output(sums, columns)},
        )
        return value + (pull - jax.lax.stop_gradient(pull)), aux

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        adam = absorb(variables["state"]["adam"], statistics["adam"])
        variables = {**variables, "state": {**variables["state"], "adam": adam}}
        return body.update(variables, statistics["encoder"], step)

    def first_weights(
        variables: Variables, key: PRNGKeyArray, way: int
    ) -> tuple[Parameters, Squares, Int[Array, " way"]]:
        """A task's first weights, Adam's state for them, and its classes' outputs in the head."""
        check_way(way)
        params, adam, key = (
            variables["params"],
            variables["state"]["adam"],
            jax.random.split(key)[0],
        )
        if head_start == "random":
            head = init_linear(key, len(params["head"]["kernel"]), way)
            head_adam, columns = no_squares(head), jnp.full(way, outputs)
        else:
            columns = draw_assignments(key, outputs, way, (1, way)).outputs[0]
            head = select_outputs(params["head"], columns)
            head_adam = jax.tree.map(lambda x: jnp.take(x, columns, axis=-1), _heads(adam))
        return {**params, "head": head}, _with_heads(adam, head_adam), columns

    def by_output(sums: Squares, columns: Array) -> Squares:
        """Moves the head's sums to the outputs that they are about. A random head has none."""

        def spread(x: Array) -> Array:
            wide = jnp.zeros((*x.shape[:-1], outputs), x.dtype)
            return wide.at[..., columns].set(x, mode="drop")

        return _with_heads(sums, jax.tree.map(spread, _heads(sums)))

    def fine_tune(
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
            step_loss(variables, key, support, dropout=dropout),
            start,
            adam,
            rate=inner_rate,
            steps=inner_steps,
            tolerance=inner_tolerance,
        )

    def step_loss(
        variables: Variables, key: PRNGKeyArray, support: Support, *, dropout: bool
    ) -> Callable[[Parameters, Array], tuple[Array, Array]]:
        """`(weights, step) -> (sum, mean)` of the losses in that inner step's batch."""
        order_key, dropout_key = jax.random.split(jax.random.split(key)[1])

        def batch_loss(weights: Parameters, step: Array) -> tuple[Array, Array]:
            examples, labels, mask = support.examples, support.labels, support.mask
            if inner_batch is not None:
                rows, mask = minibatch(order_key, jnp.asarray(mask), inner_batch, step)
                examples, labels = jnp.asarray(examples)[rows], jnp.asarray(labels)[rows]
            key = jax.random.fold_in(dropout_key, step) if dropout else None
            features, _ = body.encode(variables, weights["encoder"], examples, mask, key)
            mean = cross_entropy(apply_linear(weights["head"], features), labels, mask)
            # The authors descend the sum, and Adam's stored state makes that scale matter.
            return mean * mask.sum(), mean

        return batch_loss

    def tuned(variables: Variables, weights: Parameters, support: Support) -> Tuned:
        return Tuned(
            weights=weights, statistics=body.statistics(variables, weights["encoder"], support)
        )

    return Learner(
        init=init,
        adapt=adapt,
        predict=predict,
        loss=loss,
        update=update,
        embed=body.embed,
        transductive=transductive,
        check_way=check_way,
    )


def _heads(squares: Squares) -> Squares:
    return {kind: tree["head"] for kind, tree in squares.items()}


def _with_heads(squares: Squares, heads: Squares) -> Squares:
    return {kind: {**tree, "head": heads[kind]} for kind, tree in squares.items()}


def no_squares(weights: Any) -> Squares:
    """Adam's state, or a sum of squared gradients, before the first step."""
    return {
        "squares": jax.tree.map(jnp.zeros_like, weights),
        "steps": jax.tree.map(lambda w: jnp.zeros(w.shape[-1:], w.dtype), weights),
    }


def absorb(state: Squares, sums: Squares) -> Squares:
    """Adam's state after the steps in `sums`, as if each had had their mean squared gradient."""

    def blend(average: Array, total: Array, steps: Array) -> Array:
        steps = per_channel(steps, average)
        return average + _weight(steps) * (total / jnp.maximum(steps, 1) - average)

    return {
        "squares": jax.tree.map(blend, state["squares"], sums["squares"], sums["steps"]),
        "steps": jax.tree.map(jnp.add, state["steps"], sums["steps"]),
    }


def adam_descend(
    loss: Callable[[Any, Array], tuple[Array, Array]],
    weights: Any,
    state: Squares,
    *,
    rate: float,
    steps: int,
    tolerance: float | None,
) -> tuple[Any, Squares]:
    """θ ← θ − rate · g / (√v̂ + ε), up to `steps` times. It cannot be differentiated.

    Args:
        loss: `(weights, step) -> (what to descend, what tolerance watches)`.
        weights: Where the descent starts.
        state: Adam's state there.
        rate: The step size.
        steps: The most steps to take.
        tolerance: Stops early once a step changes the watched value by less than this.

    Returns:
        The new weights, and the sums for `absorb`.
    """

    def move(weight: Array, gradient: Array, average: Array, count: Array) -> Array:
        unbiased = average / per_channel(_weight(count), average)
        return weight - rate * gradient / (jnp.sqrt(unbiased) + _EPSILON)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        taken, _, last, weights, state, sums = carry
        gradients, watched = jax.grad(loss, has_aux=True)(weights, taken)
        one = {
            "squares": jax.tree.map(jnp.square, gradients),
            "steps": jax.tree.map(jnp.ones_like, state["steps"]),
        }
        state = absorb(state, one)
        weights = jax.tree.map(move, weights, gradients, state["squares"], state["steps"])
        sums = jax.tree.map(jnp.add, sums, one)
        return taken + 1, last, watched.astype(last.dtype), weights, state, sums

    def goes_on(carry: tuple[Any, ...]) -> Array:
        taken, before, last, *_ = carry
        return (taken < steps) & ~(jnp.abs(before - last) < (tolerance or 0))

    infinity = jnp.asarray(jnp.inf, jnp.float32)
    start = (jnp.asarray(0), -infinity, infinity, weights, state, no_squares(weights))
    *_, weights, _, sums = jax.lax.while_loop(goes_on, step, start)
    return weights, sums


def minibatch(
    key: PRNGKeyArray, mask: Bool[Array, " n"], size: int, step: Array
) -> tuple[Int[Array, " rows"], Bool[Array, " rows"]]:
    """The rows of a step's batch, and which are real.

    Batches are cut from the real rows, shuffled anew on every pass. A support of at most `size`
    examples is taken whole. The draws follow a row's place among the real ones, not its position.
    """
    count, places = jnp.maximum(mask.sum(), 1), jnp.cumsum(mask) - 1
    offsets, taken = jnp.arange(min(size, len(mask))), jnp.minimum(size, count)
    passes, positions = jnp.divmod(step * taken + offsets, count)

    def shuffled(number: Array) -> Array:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, number), places)
        return jnp.argsort(jnp.where(mask, jax.vmap(jax.random.uniform)(keys), 2))

    # A batch is no longer than a pass, so it touches two at most.
    orders = jax.vmap(shuffled)(passes[0] + jnp.arange(2))
    rows = orders[jnp.minimum(passes - passes[0], 1), positions]
    return rows, mask[rows] & (offsets < taken)


def _weight(steps: Array) -> Array:
    """1 − β₂ᵗ, the share of the average that the last t steps hold."""
    return -jnp.expm1(steps * jnp.log1p(_DECAY - 1))
