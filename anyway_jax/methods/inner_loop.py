"""The differentiable gradient descent inside MAML, and the rule for each of its steps."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from anyway_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class StepRule:
    """How one inner step turns gradients into new weights.

    In `maml`, the weights are `{"encoder": ..., "heads": {"kernel": ..., "bias": ...}}`. The heads
    have a first axis for the assignments and a last one for the classes. Where the way varies
    within one shape of episode, some of both are padding, with a gradient of zero.

    Attributes:
        step: `(params, weights, gradients, rates, index) -> weights`. `gradients` and `rates` are
            trees like the weights, with a step size for each array. `index` counts from 0.
        init: `weights -> params`, for a rule with something that the outer loop should learn. In
            `maml` it gets heads of one assignment and one class, which broadcast to any way.

    Examples:
        A rule that learns a factor for every weight's step size:

        >>> import jax
        >>> import optax
        >>> from anyway_jax import MLP, Spec, StepRule, maml
        >>> def step(params, weights, gradients, rates, index):
        ...     trees = weights, gradients, rates, params
        ...     return jax.tree.map(lambda w, g, rate, factor: w - factor * rate * g, *trees)
        >>> learner = maml(MLP(hidden=()), step_rule=StepRule(step, init=optax.tree.ones_like))
        >>> sorted(learner.init(jax.random.key(0), Spec(input_shape=(2,)))["params"])
        ['encoder', 'head', 'step_rule']
    """

    step: Callable[[Any, Any, Any, Any, Array], Any]
    init: Callable[[Any], Any] | None = None


def require_step_rule(rule: Any) -> None:
    """Refuses anything else than the two kinds of rule, or None."""
    if not isinstance(rule, StepRule | optax.GradientTransformation | None):
        raise InputError(
            "A step rule must be an anyway_jax.StepRule or an Optax optimizer, "
            f"not {type(rule).__name__}."
        )


def inner_loop(
    loss: Callable[[Any], Array],
    weights: Any,
    rates: Any = 0.1,
    *,
    steps: int = 1,
    step_rule: StepRule | optax.GradientTransformation | None = None,
    rule_params: Any = None,
    first_order: bool = False,
    tolerance: float | None = None,
    remat: bool = False,
) -> Any:
    """θ ← θ − rate · ∇loss(θ), `steps` times, in a way that can itself be differentiated.

    Args:
        loss: A function of the weights.
        weights: Where the descent starts.
        rates: One step size, or a tree of them that is a prefix of `weights`.
        steps: The most steps to take.
        step_rule: What takes the place of the plain step. An Optax optimizer starts afresh on each
            call, and has its own step size.
        rule_params: What a `StepRule` has learned.
        first_order: Treats the gradients as constants when the result is differentiated.
        tolerance: Stops early once a step changes the loss by less than this.
        remat: Recomputes each step in the backward pass instead of storing its activations.

    Examples:
        Each step halves the distance to the minimum, so three leave an eighth of the start:

        >>> import jax
        >>> from anyway_jax import inner_loop
        >>> def adapted(start):
        ...     return inner_loop(lambda w: w**2, start, 0.25, steps=3)
        >>> float(adapted(8.0)), float(jax.grad(adapted)(8.0))
        (1.0, 0.125)
    """
    require_step_rule(step_rule)
    rule, rates = step_rule or StepRule(plain_step), jax.tree.broadcast(rates, weights)

    def step(carry: tuple[Any, Any], index: Array) -> tuple[tuple[Any, Any], Array]:
        weights, state = carry
        value, gradients = jax.value_and_grad(loss)(weights)
        gradients = jax.lax.stop_gradient(gradients) if first_order else gradients
        if isinstance(rule, StepRule):
            return (rule.step(rule_params, weights, gradients, rates, index), state), value
        updates, state = rule.update(jax.tree.map(_safe_at_zero, gradients), state, weights)
        return (optax.apply_updates(weights, updates), state), value

    step = jax.checkpoint(step, prevent_cse=False) if remat else step
    start = (weights, None if isinstance(rule, StepRule) else rule.init(weights))
    if steps <= 1:
        return step(start, jnp.asarray(0))[0][0] if steps else weights
    if tolerance is None:
        return jax.lax.scan(step, start, jnp.arange(steps))[0][0]

    def unless_settled(carry: tuple[Any, Array, Array], index: Array) -> tuple[Any, None]:
        moving, before, last = carry

        def go_on() -> tuple[Any, Array, Array]:
            moved, value = step(moving, index)
            return moved, last, value.astype(last.dtype)

        return jax.lax.cond(jnp.abs(before - last) < tolerance, lambda: carry, go_on), None

    # Two different infinities, so that the first two steps are always taken.
    unsettled = (start, jnp.asarray(-jnp.inf), jnp.asarray(jnp.inf))
    return jax.lax.scan(unless_settled, unsettled, jnp.arange(steps))[0][0][0]


@jax.custom_vjp
def _safe_at_zero(gradient: Array) -> Array:
    """Adam and its kin take the root of a gradient's square, whose derivative at zero is NaN."""
    return gradient


_safe_at_zero.defvjp(
    lambda gradient: (gradient, jnp.abs(gradient) < 1e-15),
    lambda zero, slope: (jnp.where(zero & ~jnp.isfinite(slope), 0, slope),),
)


def plain_step(params: Any, weights: Any, gradients: Any, rates: Any, index: Array) -> Any:
    """Gradient descent, in the form of `StepRule.step`."""
    return jax.tree.map(lambda w, g, rate: w - rate * g, weights, gradients, rates)
