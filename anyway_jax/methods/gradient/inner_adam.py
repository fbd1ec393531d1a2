"""Reptile's inner loop: Adam without momentum, on minibatches of the support."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from anyway_jax.encoders.batch_norm import per_channel

_DECAY, _EPSILON = 0.999, 1e-8

Squares = dict[str, Any]
"""`{"squares": ..., "steps": ...}`, each a tree like the weights: squared gradients, and how many.

Steps are counted for each output, which is a leaf's last axis. So a new head that joins a trained
encoder gets its own bias correction, and outputs that a task leaves out do not age.
"""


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
