"""Loops over a batch in pieces whose intermediate arrays stay in a CPU's cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

CACHE_BYTES = 2**21
"""What a chunk's largest array may take, unless three images take more."""


def chunk_size(count: int, bytes_each: int) -> int:
    """How many of `count` images to take at once: a divisor, if a large enough one fits."""
    # Never one image: XLA would drop that axis and then choose slower layouts.
    most = max(CACHE_BYTES // bytes_each, 3)
    if count <= most:
        return count
    return min(range(most, most // 3, -1), key=lambda size: -count % size)


def scan_chunks(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, images: Any, bytes_each: int
) -> tuple[Any, Any]:
    """`lax.scan` over chunks of the leading axis. The last chunk is filled up with zeros."""
    count = len(jax.tree.leaves(images)[0])
    size = chunk_size(count, bytes_each)
    if size == count:
        return step(carry, images)

    def split(x: Array) -> Array:
        filled = jnp.pad(x, [(0, -count % size)] + [(0, 0)] * (x.ndim - 1))
        return filled.reshape(-1, size, *x.shape[1:])

    carry, outputs = jax.lax.scan(step, carry, jax.tree.map(split, images))
    return carry, jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:])[:count], outputs)


def map_chunks(function: Callable[[Any], Any], images: Any, bytes_each: int) -> Any:
    """Applies a function that treats each image on its own, a chunk at a time."""
    return scan_chunks(lambda _, chunk: (None, function(chunk)), None, images, bytes_each)[1]
