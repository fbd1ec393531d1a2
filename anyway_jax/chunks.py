"""Loops over an array's rows, a few at a time, so that no large intermediate array exists."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array

CHUNK_ROWS = 512
CACHE_BYTES = 2**21
"""What a chunk's largest array may take to stay in a CPU's cache, unless three rows take more."""


def chunk_size(count: int, bytes_each: int) -> int:
    """How many of `count` images fit in the cache at once: a divisor, if one is large enough."""
    # Never one image: XLA would drop that axis and then choose slower layouts.
    most = max(CACHE_BYTES // bytes_each, 3)
    if count <= most:
        return count
    return min(range(most, most // 3, -1), key=lambda size: -count % size)


def scan_chunks(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    rows: Any,
    limit: int = CHUNK_ROWS,
    *,
    bytes_each: int = 0,
) -> tuple[Any, Any]:
    """Like `lax.scan`, but `step` takes and returns chunks of rows.

    The last chunk is filled up with zeros, which a mask among the rows reads as padding.

    Args:
        step: `(carry, chunk) -> (carry, one output for each row)`.
        carry: Its first value.
        rows: A tree of arrays that share their first axis.
        limit: The most rows in a chunk. This saves memory, so a gradient recomputes each chunk.
        bytes_each: If given, it takes the place of `limit`: chunks are as large as the cache allows
            when a row needs so many bytes. This saves time, so nothing is recomputed.
    """
    count = len(jax.tree.leaves(rows)[0])
    chex.assert_tree_shape_prefix(rows, (count,))
    size = chunk_size(count, bytes_each) if bytes_each else -(-count // max(-(-count // limit), 1))
    if size == count:
        return step(carry, rows)

    def split(x: Array) -> Array:
        filled = jnp.pad(x, [(0, -count % size)] + [(0, 0)] * (x.ndim - 1))
        return filled.reshape(len(filled) // size, size, *x.shape[1:])

    step = step if bytes_each else jax.checkpoint(step)
    carry, outputs = jax.lax.scan(step, carry, jax.tree.map(split, rows))
    return carry, jax.tree.map(lambda y: jax.lax.collapse(y, 0, 2)[:count], outputs)


def map_chunks(
    function: Callable[[Any], Any], rows: Any, limit: int = CHUNK_ROWS, *, bytes_each: int = 0
) -> Any:
    """Applies a function that treats each row by itself, a chunk at a time."""
    return scan_chunks(lambda _, x: (None, function(x)), None, rows, limit, bytes_each=bytes_each)[
        1
    ]
