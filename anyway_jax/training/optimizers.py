"""The outer loop's optimizers and schedules, and the parts that they leave frozen."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from anyway_jax.encoders.batch_norm import is_unset
from anyway_jax.errors import InputError, require_at_least, require_choice, unknown_name
from anyway_jax.methods.learner import Learner, Variables, grown
from anyway_jax.training import named_arrays


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The settings of an Optax optimizer.

    Attributes:
        name: "adam", "adamw", "rmsprop" or "sgd".
        learning_rate: The initial rate.
        schedule: "constant"; "steps", which multiplies the rate by `decay_factor` at each of
            `decay_at` and then every `decay_every` updates; or "cosine" or "linear", which reach
            zero after `decay_steps` updates.
        warmup_steps: The rate rises linearly over this many updates first.
        momentum: Nesterov momentum, for "sgd".
        epsilon: Added to the root in the denominator; by default 1e-8, and 1e-10 for "rmsprop".
        weight_decay: An L2 term added to the gradient. "adamw" instead shrinks each matrix and
            kernel by this times the rate, and leaves biases and scales alone.
        clip_norm: The gradient's largest global norm.
        parts: Paths of parameters with a rate of their own, such as "encoder" or "encoder/conv_0".
            Where two apply, the longer one counts.
        part_rates: The initial rate of each of those. They follow the same schedule.
        pretrained_rate: The most that a config gives the weights of a published network.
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
    parts: tuple[str, ...] = ()
    part_rates: tuple[float, ...] = ()
    pretrained_rate: float | None = 1e-5

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ("adam", "adamw", "rmsprop", "sgd"))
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
        if not len(self.parts) == len(set(self.parts)) == len(self.part_rates):
            raise InputError(
                f"optimizer.part_rates needs one rate for each name in optimizer.parts, and no "
                f"name may repeat, but they are {self.part_rates} and {self.parts}."
            )
        require_at_least(0, **{"optimizer.part_rates": min(self.part_rates, default=0)})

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

    def build(self) -> optax.GradientTransformation:
        """The optimizer."""
        rule = self._rule()
        if self.parts:
            rules = {
                part: dataclasses.replace(self, learning_rate=rate)._rule()
                for part, rate in zip(self.parts, self.part_rates, strict=True)
            }
            owners = functools.partial(_owners, names=self.parts, key="optimizer.parts")
            rule = optax.partition({"": rule, **rules}, owners)
        coupled = self.weight_decay and self.name != "adamw"
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.add_decayed_weights(self.weight_decay) if coupled else optax.identity(),
            rule,
        )

    def _rule(self) -> optax.GradientTransformation:
        if self.name == "adam":
            return optax.adam(self.rate, eps=self.epsilon or 1e-8)
        if self.name == "adamw":
            matrices = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
            return optax.adamw(
                self.rate, eps=self.epsilon or 1e-8, weight_decay=self.weight_decay, mask=matrices
            )
        if self.name == "rmsprop":
            return optax.rmsprop(self.rate, decay=0.9, eps=self.epsilon or 1e-10, eps_in_sqrt=False)
        return optax.sgd(self.rate, momentum=self.momentum or None, nesterov=True)


def without_parts(
    optimizer: optax.GradientTransformation, frozen: tuple[str, ...]
) -> optax.GradientTransformation:
    """The optimizer, leaving alone the parameters under the named paths."""
    if not frozen:
        return optimizer

    def labels(params: Any) -> Any:
        owners = _owners(params, frozen, "train.freeze")
        return jax.tree.map(lambda owner: "frozen" if owner else "trained", owners)

    return optax.partition({"trained": optimizer, "frozen": optax.set_to_zero()}, labels)


def trained_parts(variables: Variables, frozen: tuple[str, ...]) -> int:
    """How many arrays of parameters lie under none of the named paths."""
    return jax.tree.leaves(_owners(variables["params"], frozen, "train.freeze")).count("")


def with_plain_state(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """The optimizer, with any random key in its state kept as numbers, which a file can hold."""

    def is_key(leaf: Any) -> bool:
        return jax.dtypes.issubdtype(getattr(leaf, "dtype", bool), jax.dtypes.prng_key)

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, state)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        like = jax.eval_shape(optimizer.init, params)
        state = jax.tree.map(
            lambda x, y: jax.random.wrap_key_data(x) if is_key(y) else x, state, like
        )
        updates, state = optimizer.update(gradients, state, params)
        return updates, plain(state)

    return optax.GradientTransformation(lambda params: plain(optimizer.init(params)), update)


def _owners(params: Any, names: tuple[str, ...], key: str) -> Any:
    """For each parameter, the longest of the named paths that it lies under, or ""."""
    # Parameters that an outer partition has masked still count, so that they can be named.
    paths = jax.tree.leaves_with_path(params, lambda node: isinstance(node, optax.MaskedNode))
    known = {prefix for path, _ in paths for prefix in named_arrays.prefixes(path)}
    for name in names:
        if name not in known:
            raise unknown_name(f"part in {key}", name, known)

    def owner(path: Any, _: Any) -> str:
        return max(set(names) & set(named_arrays.prefixes(path)), key=len, default="")

    return jax.tree.map_with_path(owner, params)


def with_frozen_statistics(learner: Learner, parts: tuple[str, ...]) -> Learner:
    """The learner, with an `update` that keeps the running statistics under the named paths.

    Statistics that no data has shaped yet are still taken from the first update.
    """
    if not parts:
        return learner

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        def choose(path: Any, old: Any, new: Any) -> Any:
            if not (_is_statistics(old) and set(parts) & set(named_arrays.prefixes(path))):
                return new
            return jax.tree.map(lambda a, b: jnp.where(is_unset(old), b, a), old, new)

        moved = learner.update(variables, statistics, step)
        state = jax.tree.map_with_path(
            choose, variables["state"], moved["state"], is_leaf=_is_statistics
        )
        return {**moved, "state": state}

    return dataclasses.replace(
        learner,
        update=update,
        grow=(lambda: with_frozen_statistics(grown(learner), parts)) if learner.grow else None,
    )


def _is_statistics(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() in ({"mean"}, {"mean", "var"})
