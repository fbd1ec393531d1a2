"""Work on a few rows at a time, so that no matrix of all points by all clusters exists."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

BLOCK_ROWS = 512


def scan_blocks(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, rows: Any, limit: int = BLOCK_ROWS
) -> tuple[Any, Any]:
    """Like `lax.scan`, but `step` takes and returns blocks of at most `limit` rows.

    The last block is filled up with zeros, which a mask among the rows reads as padding.
    """
    total = len(jax.tree.leaves(rows)[0])
    if total <= limit:
        return step(carry, rows)
    blocks = -(-total // limit)
    size = -(-total // blocks)

    def split(array: Array) -> Array:
        padding = [(0, blocks * size - total)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(blocks, size, *array.shape[1:])

    def join(array: Array) -> Array:
        return array.reshape(blocks * size, *array.shape[2:])[:total]

    # Without the checkpoint, a gradient would keep every block's matrix after all.
    carry, outputs = jax.lax.scan(jax.checkpoint(step), carry, jax.tree.map(split, rows))
    return carry, jax.tree.map(join, outputs)


def map_blocks(function: Callable[[Any], Any], rows: Any, limit: int = BLOCK_ROWS) -> Any:
    """Applies a function that treats each row by itself, one block at a time."""
    return scan_blocks(lambda _, block: (None, function(block)), None, rows, limit)[1]
