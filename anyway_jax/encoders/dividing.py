"""Dividing one batch's images among the devices along a mesh's axis of images.

Every device runs the whole learner on the whole episode, except inside an encoder. There each takes
a part of the rows, batch statistics are summed over all parts, and the features are gathered again.
So a learner needs to know nothing of it, and each device gets the full gradient, of any order.
"""

import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from anyway_jax.parallel import IMAGES


class Part(NamedTuple):
    """Where a device's rows lie among the real rows of the whole batch."""

    before: Int[Array, ""]
    total: Int[Array, ""]


_part: contextvars.ContextVar[Part | None] = contextvars.ContextVar("part", default=None)


def current_part() -> Part | None:
    """None unless the encoder that is being traced sees only a part of its batch."""
    return _part.get()


def is_divisible(encoder: nn.Module | None) -> bool:
    """Whether the encoder mixes rows only through `average_rows`, which sums over the parts.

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
    x = jnp.pad(_shared(x), [(0, padding)] + [(0, 0)] * (x.ndim - 1))
    x, own = (jax.lax.dynamic_slice_in_dim(rows, start, size) for rows in (x, real))
    variables = jax.tree.map(_shared, variables)
    token = _part.set(Part(jnp.sum(real & (jnp.arange(len(real)) < start)), real.sum()))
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
def _shared(array: Array) -> Array:
    """What all devices hold alike. Its gradient is the mean of theirs.

    Each device differentiates its own copy of the loss, and the gathering adds the copies up. So a
    device holds its part's gradient times the number of devices, and the mean is the whole.
    """
    return array


_shared.defjvp(lambda arrays, changes: (_shared(*arrays), jax.lax.pmean(changes[0], IMAGES)))
