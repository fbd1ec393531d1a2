"""Pytrees as flat dictionaries of named arrays, which is how files store them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from anyway_jax.errors import InputError


def flatten(tree: Any) -> dict[str, Any]:
    """The leaves by path, such as "params/encoder/conv_0/kernel"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def prefixes(path: tuple[Any, ...]) -> list[str]:
    """The names of a leaf and of all that holds it, such as "encoder" and "encoder/conv_0"."""
    ends = range(1, len(path) + 1)
    return [jax.tree_util.keystr(path[:end], simple=True, separator="/") for end in ends]


def unflatten(arrays: Mapping[str, Any], like: Any, source: object) -> Any:
    """A tree with the structure of `like`, filled from `arrays`, whose shapes must match."""
    leaves = []
    for name, wanted in flatten(like).items():
        if name not in arrays:
            raise InputError(f"{source} lacks {name}, which this learner needs.")
        if np.shape(arrays[name]) != wanted.shape:
            raise InputError(
                f"{source} has {name} of shape {np.shape(arrays[name])}, "
                f"but this learner needs {wanted.shape}."
            )
        leaves.append(np.asarray(arrays[name], wanted.dtype))
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
