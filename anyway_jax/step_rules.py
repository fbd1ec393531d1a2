"""The rivals of MAML's plain inner step, for `maml(step_rule=...)` and the key `step_rule.name`.

Each adapts only a part of the network, or learns its step sizes. To add one, write its factory
here, and name it in `__all__`: a config finds it there. It must move each weight as it would
without the heads' padding, which a test checks, since short runs pad their episodes.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from anyway_jax.errors import require_at_least
from anyway_jax.methods.inner_loop import StepRule, plain_step

__all__ = ["anil", "boil", "layer_rates", "meta_sgd"]


def anil() -> StepRule:
    """Adapts only the head: Almost No Inner Loop (Raghu et al., 2020).

    Examples:
        >>> from anyway_jax import step_rules
        >>> ones = {"encoder": 1.0, "heads": 1.0}
        >>> step_rules.anil().step(None, ones, ones, {"encoder": 0.5, "heads": 0.5}, 0)
        {'encoder': 1.0, 'heads': 0.5}
    """
    return _only("heads")


def boil() -> StepRule:
    """Adapts only the encoder: Body Only update in the Inner Loop (Oh et al., 2021).

    The head's outputs must differ from each other, or the encoder gets no gradient.

    Examples:
        >>> from anyway_jax import step_rules
        >>> ones = {"encoder": 1.0, "heads": 1.0}
        >>> step_rules.boil().step(None, ones, ones, {"encoder": 0.5, "heads": 0.5}, 0)
        {'encoder': 0.5, 'heads': 1.0}
    """
    return _only("encoder")


def _only(part: str) -> StepRule:
    def step(params: Any, weights: Any, gradients: Any, rates: Any, index: Array) -> Any:
        return weights | {
            part: plain_step(None, weights[part], gradients[part], rates[part], index)
        }

    return StepRule(step)


def meta_sgd() -> StepRule:
    """Learns a step size for every weight: Meta-SGD (Li et al., 2017).

    Each starts at the learner's own step size, and may become negative. All outputs of the head
    share theirs, since any output may stand for any class.

    Examples:
        >>> import jax
        >>> from anyway_jax import MLP, Spec, maml, step_rules
        >>> learner = maml(MLP(hidden=(), features=3), step_rule=step_rules.meta_sgd())
        >>> params = learner.init(jax.random.key(0), Spec(input_shape=(2,)))["params"]
        >>> params["head"]["kernel"].shape, params["step_rule"]["heads"]["kernel"].shape
        ((3, 30), (1, 3, 1))
    """
    return StepRule(_with_offsets, init=optax.tree.zeros_like)


def layer_rates(*, steps: int = 5) -> StepRule:
    """Learns a step size for every array and inner step, as MAML++ does (Antoniou et al., 2019).

    Each starts at the learner's own step size.

    Args:
        steps: How many inner steps have sizes of their own. Later ones use those of the last.

    Examples:
        >>> import jax
        >>> from anyway_jax import MLP, Spec, maml, step_rules
        >>> learner = maml(MLP(hidden=()), inner_steps=3, step_rule=step_rules.layer_rates(steps=3))
        >>> params = learner.init(jax.random.key(0), Spec(input_shape=(2,)))["params"]
        >>> params["step_rule"]["heads"]["kernel"].shape
        (3,)
    """
    require_at_least(1, steps=steps)

    def step(params: Any, weights: Any, gradients: Any, rates: Any, index: Array) -> Any:
        offsets = jax.tree.map(lambda by_step: by_step[jnp.minimum(index, steps - 1)], params)
        return _with_offsets(offsets, weights, gradients, rates, index)

    return StepRule(step, lambda weights: jax.tree.map(lambda _: jnp.zeros(steps), weights))


def _with_offsets(offsets: Any, weights: Any, gradients: Any, rates: Any, index: Array) -> Any:
    """What is learned is the change to a step size, so that a size may still follow the way.

    A size of 0 stays: it marks weights that the inner loop must leave alone.
    """
    rates = jax.tree.map(lambda rate, offset: (rate + offset) * (rate != 0), rates, offsets)
    return plain_step(None, weights, gradients, rates, index)
