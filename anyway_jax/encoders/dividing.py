"""Dividing one batch's images among the devices along a mesh's axis of images.

Every device runs the whole learner on the whole episode, except inside an encoder. There each takes
a part of the rows, batch statistics are summed over all parts, and the features are gathered again.
So a learner needs to know nothing of it, and each device gets the full gradient, of any order.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Int

from anyway_jax.parallel import IMAGES, together


class Part(NamedTuple):
    """How many real rows come before a device's own, and which of the whole batch's are real."""

    before: Int[Array, ""]
    real: Bool[Array, " rows"]


_part: contextvars.ContextVar[Part | None] = contextvars.ContextVar("part", default=None)


def current_part() -> Part | None:
    """None unless the encoder that is being traced sees only a part of its batch."""
    return _part.get()


def all_rows(values: Array, mask: Bool[Array, " n"] | None) -> tuple[Array, Array | None]:
    """A value for each row of the whole batch, and its mask."""
    part = current_part()
    return (jax.lax.all_gather(values, IMAGES, tiled=True), part.real) if part else (values, mask)


def is_divisible(encoder: nn.Module | None) -> bool:
    """Whether the encoder mixes rows only through `all_rows`, which gathers the parts.

    Its class says so with a method `divisible`. A subclass may mix in other ways, so it does not
    inherit the answer.
    """
    own = vars(type(encoder)).get("divisible")
    return own is not None and own(encoder)


def divided(
    function: Callable[[Any, Array, Array | None], tuple[Array, Any]],
    variables: Any,
    x: Array,
    mask: Bool[Array, " n"] | None,
) -> tuple[Array, Any]:
    """`function(variables, x, mask)`, which returns a row for each of `x`, and statistics."""
    count, devices = len(x), _devices()
    if devices == 1 or not count:
        return function(variables, x, mask)
    size = -(-count // devices)
    start, padding = size * jax.lax.axis_index(IMAGES), size * devices - count
    real = jnp.pad(jnp.ones(count, bool) if mask is None else mask, (0, padding))
    variables, x = _shared((variables, x))
    x = jnp.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1))
    x, own = (jax.lax.dynamic_slice_in_dim(rows, start, size) for rows in (x, real))
    token = _part.set(Part(jnp.sum(real & (jnp.arange(len(real)) < start)), real))
    try:
        y, statistics = function(variables, x, own if padding or mask is not None else None)
    finally:
        _part.reset(token)
    chex.assert_axis_dimension(y, 0, size)
    return jax.lax.all_gather(y, IMAGES, tiled=True)[:count], statistics


def _devices() -> int:
    try:
        return jax.lax.axis_size(IMAGES)
    except NameError:  # Outside a `shard_map` with that axis.
        return 1


@jax.custom_jvp
def _shared(tree: Any) -> Any:
    """What all devices hold alike. Its gradient is the mean of theirs.

    Each device differentiates its own copy of the loss, and the gathering adds the copies up. So a
    device holds its part's gradient times the number of devices, and the mean is the whole.
    """
    return tree


@functools.partial(_shared.defjvp, symbolic_zeros=True)
def _mean_change(trees: tuple[Any], changes: tuple[Any]) -> tuple[Any, Any]:
    leaves, structure = jax.tree.flatten(changes[0])
    moving = {n: leaf for n, leaf in enumerate(leaves) if not isinstance(leaf, SymbolicZero)}
    means = together(jax.lax.pmean, moving, IMAGES)
    return _shared(*trees), jax.tree.unflatten(
        structure, (means.get(*x) for x in enumerate(leaves))
    )
