"""Maxima whose gradient follows the winner's index.

JAX's own rules find the winner by comparing each value with the maximum. XLA may compute a value
twice and round it differently, and then nothing is equal and the gradient is silently lost.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

ABSENT = -1e30
"""The logit of what is not there. It has probability 0, but unlike -inf it breeds no NaN."""


def largest(values: Array, axis: int) -> Array:
    """The maximum along an axis. The first of equal values gets the gradient."""
    winners = jnp.argmax(values, axis, keepdims=True)
    return jnp.take_along_axis(values, winners, axis).squeeze(axis)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def largest_by_group(
    values: Float[Array, "rows n"], groups: Int[Array, " n"], count: int
) -> Float[Array, "rows count"]:
    """Each row's maximum over each group of columns; `ABSENT` for a group without any."""
    return jnp.full((count, len(values)), ABSENT, values.dtype).at[groups].max(values.T).T


@largest_by_group.defjvp
def _through_winners(
    count: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    values, groups = primals
    keys = (-jax.lax.stop_gradient(values), jnp.broadcast_to(groups[None], values.shape))
    sizes = jnp.bincount(groups, length=count)
    winners = jnp.take(jnp.lexsort(keys), jnp.cumsum(sizes) - sizes, axis=1, mode="clip")
    slopes = jnp.where(sizes[None] > 0, jnp.take_along_axis(tangents[0], winners, 1), 0)
    return largest_by_group(values, groups, count), slopes
