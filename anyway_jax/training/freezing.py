"""The statistics of a frozen part, which must stay as its parameters do."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax.encoders.batch_norm import is_unset
from anyway_jax.learners.learner import Learner, Variables
from anyway_jax.training import named_arrays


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

    grow = learner.grow
    return dataclasses.replace(
        learner,
        update=update,
        grow=None if grow is None else lambda: with_frozen_statistics(grow(), parts),
    )


def _is_statistics(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() in ({"mean"}, {"mean", "var"})
