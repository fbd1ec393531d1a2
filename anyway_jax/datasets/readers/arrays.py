"""Images that are rows of an array, and labels that are a column beside it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt8

from anyway_jax.datasets.tree import Member
from anyway_jax.errors import InputError


@contextlib.contextmanager
def expecting(member: Member, content: str) -> Iterator[None]:
    """Reports a file whose data turns out to have another structure than `content` describes."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{member} does not hold {content} ({type(error).__name__}: {error}). "
            "Replace it with a fresh copy."
        ) from error


def rgb_rows(array: Any) -> UInt8[np.ndarray, "images height width 3"]:
    """The array, if it holds colour images."""
    if array.dtype != np.uint8 or array.ndim != 4 or array.shape[-1] != 3:
        raise ValueError(f"the images are {array.dtype} of shape {array.shape}")
    return array


def rows_by_label(labels: Any) -> dict[int, list[int]]:
    """The rows that carry each label, in the order of the labels."""
    rows: dict[int, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(int(label), []).append(row)
    return dict(sorted(rows.items()))
