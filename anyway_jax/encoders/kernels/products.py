"""Matrix products of bfloat16 operands, which some processors make twice as fast."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@functools.cache
def has_bfloat16_products() -> bool:
    """Whether JAX runs on a CPU with such instructions. Only Linux tells."""
    with contextlib.suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text()
        return jax.default_backend() == "cpu" and bool(re.search(r"\b(avx512|amx)_bf16\b", flags))
    return False


def with_rounded_matrices(variables: Any) -> Any:
    """The variables, with each matrix in bfloat16. Rounding in every call would undo the gain."""
    return jax.tree.map(lambda x: np.asarray(x, jnp.bfloat16) if x.ndim == 2 else x, variables)


def product(x: Float[Array, "*n inputs"], matrix: Float[Array, "inputs outputs"]) -> Array:
    """`x @ matrix`. For a rounded matrix, `x` is rounded too, but not the sums."""
    if matrix.dtype != jnp.bfloat16:
        return x @ matrix
    return jnp.matmul(x.astype(matrix.dtype), matrix, preferred_element_type=jnp.float32)
