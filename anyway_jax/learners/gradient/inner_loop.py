"""The differentiable gradient descent inside MAML."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def descend(
    loss: Callable[[Any], Array],
    weights: Any,
    rates: Any,
    *,
    steps: int,
    first_order: bool = False,
    tolerance: float | None = None,
    remat: bool = False,
) -> Any:
    """θ ← θ − rate · ∇loss(θ), `steps` times.

    Args:
        loss: A function of the weights.
        weights: Where the descent starts.
        rates: One step size, or a tree of them that is a prefix of `weights`.
        steps: The most steps to take.
        first_order: Treats the gradients as constants when the result is differentiated.
        tolerance: Stops early once a step changes the loss by less than this.
        remat: Recomputes each step in the backward pass instead of storing its activations.
    """

    def step(weights: Any) -> tuple[Any, Array]:
        value, gradients = jax.value_and_grad(loss)(weights)
        gradients = jax.lax.stop_gradient(gradients) if first_order else gradients

        def move(rate: float, part: Any, slope: Any) -> Any:
            return jax.tree.map(lambda w, g: w - rate * g, part, slope)

        return jax.tree.map(move, rates, weights, gradients), value

    step = jax.checkpoint(step, prevent_cse=False) if remat else step
    if steps <= 1:
        return step(weights)[0] if steps else weights
    if tolerance is None:
        return jax.lax.scan(lambda w, _: step(w), weights, length=steps)[0]

    def unless_settled(carry: tuple[Any, Array, Array], _: None) -> tuple[Any, None]:
        weights, before, last = carry
        settled = jnp.abs(before - last) < tolerance
        return jax.lax.cond(settled, lambda: carry, lambda: _shift(step(weights), last)), None

    # Two different infinities, so that the first two steps are always taken.
    start = (weights, jnp.asarray(-jnp.inf), jnp.asarray(jnp.inf))
    return jax.lax.scan(unless_settled, start, length=steps)[0][0]


def _shift(stepped: tuple[Any, Array], last: Array) -> tuple[Any, Array, Array]:
    return stepped[0], last, stepped[1].astype(last.dtype)
