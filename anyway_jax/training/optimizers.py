"""The outer loop's optimizers and schedules."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from anyway_jax.errors import InputError, require_at_least, require_choice, unknown_name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The settings of an Optax optimizer. No schedule depends on how many steps are run.

    Attributes:
        name: "adam", "rmsprop" or "sgd".
        learning_rate: The initial rate.
        schedule: "constant"; "steps", which multiplies the rate by `decay_factor` at each of
            `decay_at` and then every `decay_every` updates; or "cosine" or "linear", which reach
            zero after `decay_steps` updates.
        warmup_steps: The rate rises linearly over this many updates first.
        momentum: Nesterov momentum, for "sgd".
        epsilon: Added to the root in the denominator; by default 1e-8, and 1e-10 for "rmsprop".
        weight_decay: An L2 term added to the gradient.
        clip_norm: The gradient's largest global norm.
    """

    name: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    decay_at: tuple[int, ...] = ()
    decay_every: int | None = None
    decay_factor: float = 0.5
    decay_steps: int | None = None
    warmup_steps: int = 0
    momentum: float = 0.0
    epsilon: float | None = None
    weight_decay: float = 0.0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ("adam", "rmsprop", "sgd"))
        require_choice(
            "optimizer.schedule", self.schedule, ("constant", "steps", "cosine", "linear")
        )
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                counted = name in ("decay_every", "decay_steps")
                require_at_least(1 if counted else 0, **{f"optimizer.{name}": value})
        if self.schedule in ("cosine", "linear") and self.decay_steps is None:
            raise InputError(f"A {self.schedule} schedule needs optimizer.decay_steps.")
        if self.schedule == "steps" and not (self.decay_at or self.decay_every):
            raise InputError("A steps schedule needs optimizer.decay_at or optimizer.decay_every.")

    def rate(self, step: Any) -> Array:
        """The learning rate of the update that follows `step` earlier ones."""
        share: Any = 1.0
        if self.schedule == "steps":
            drops = sum(jnp.asarray(step >= at, jnp.int32) for at in self.decay_at)
            if self.decay_every:
                drops += jnp.maximum(step - max(self.decay_at, default=0), 0) // self.decay_every
            share = self.decay_factor**drops
        elif self.schedule == "cosine":
            share = optax.cosine_decay_schedule(1.0, self.decay_steps)(step)
        elif self.schedule == "linear":
            share = optax.linear_schedule(1.0, 0.0, self.decay_steps)(step)
        warm = jnp.minimum((step + 1) / (self.warmup_steps + 1), 1.0)
        return self.learning_rate * share * warm

    def build(self, freeze: tuple[str, ...] = ()) -> optax.GradientTransformation:
        """The optimizer. It leaves alone the parameters under the paths in `freeze`."""
        if self.name == "adam":
            rule = optax.adam(self.rate, eps=self.epsilon or 1e-8)
        elif self.name == "rmsprop":
            rule = optax.rmsprop(self.rate, decay=0.9, eps=self.epsilon or 1e-10, eps_in_sqrt=False)
        else:
            rule = optax.sgd(self.rate, momentum=self.momentum or None, nesterov=True)
        rule = optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity(),
            rule,
        )
        if not freeze:
            return rule
        parts = {"trained": rule, "frozen": optax.set_to_zero()}
        return optax.partition(parts, lambda params: _labels(params, freeze))


def _labels(params: Any, freeze: tuple[str, ...]) -> Any:
    paths, structure = jax.tree.flatten_with_path(params)
    owners = [
        {
            jax.tree_util.keystr(path[:end], simple=True, separator="/")
            for end in range(1, len(path) + 1)
        }
        for path, _ in paths
    ]
    for name in freeze:
        if not any(name in prefixes for prefixes in owners):
            raise unknown_name("part in train.freeze", name, set().union(*owners))
    return jax.tree.unflatten(
        structure, ["frozen" if own & set(freeze) else "trained" for own in owners]
    )
