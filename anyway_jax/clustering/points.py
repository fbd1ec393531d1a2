"""The input of every clustering, and the checks on it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from anyway_jax.errors import InputError
from anyway_jax.records import record

UNLABELLED = -1
_GOLDEN = 0.618034
_LARGEST = float(np.finfo(np.float32).max)


@record
class Points:
    """Checked points in at least single precision. Padding is zero and unlabelled."""

    values: Float[Array, "n d"]
    labels: Int[Array, " n"]
    mask: Bool[Array, " n"]


def as_points(
    points: ArrayLike, labels: ArrayLike | None, mask: ArrayLike | None, way: int, *variances: Any
) -> Points:
    """Checks the shapes, and the values too unless they are being traced.

    The variances are those that the points' squared distances will be divided by.
    """
    require_count(0, way=way)
    values = as_matrix(points)
    labels = np.full(len(values), UNLABELLED) if labels is None else _as_array(labels)
    mask = np.ones(len(values), bool) if mask is None else _as_array(mask)
    _require_column("labels", labels, len(values), np.integer)
    _require_column("mask", mask, len(values), np.bool_)
    if not is_traced(labels, mask):
        _require_known_labels(np.asarray(labels)[np.asarray(mask)], way)
    require_measurable(values, mask, *variances)
    return _clean(values, labels, mask, way)


def as_matrix(points: ArrayLike) -> Any:
    """Refuses anything but an `[n, d]` array of real numbers."""
    values = _as_array(points)
    numeric = any(jnp.issubdtype(values.dtype, kind) for kind in (np.floating, np.integer))
    if values.ndim != 2 or not values.shape[1] or not numeric:
        raise InputError(
            f"Points must be real numbers of shape [points, dimensions], but are {values.dtype} "
            f"of shape {values.shape}. Embed or flatten them first."
        )
    # JAX would wrap a large 64-bit integer round, where it only rounds a float.
    is_wide_integer = isinstance(values, np.ndarray) and values.dtype in (np.int64, np.uint64)
    return values.astype(np.float64) if is_wide_integer else values


def require_measurable(values: Any, mask: Any, *variances: Any) -> None:
    """Refuses known points that are not finite, or whose squared distances would not be."""
    if is_traced(values, mask) or not len(values):
        return
    rows = np.asarray(values)
    sizes = np.maximum(rows.max(1).astype(float), -rows.min(1).astype(float))
    known = [one for one in variances if one is not None and not is_traced(one)]
    smallest = min([1.0, *(float(one) for one in known)])
    kind = jax.dtypes.canonicalize_dtype(jnp.promote_types(rows.dtype, jnp.float32))
    limit = math.sqrt(float(jnp.finfo(kind).max) * smallest / (16 * rows.size))
    wrong = np.flatnonzero(np.asarray(mask) & ~(sizes <= limit))
    if wrong.size and not np.isfinite(sizes[wrong[0]]):
        raise InputError(f"Point {wrong[0]} holds NaN or infinity. Remove it, or mask it out.")
    if wrong.size:
        raise InputError(
            f"Point {wrong[0]} holds a value of size {sizes[wrong[0]]:.3g}, and above {limit:.3g} "
            f"squared distances overflow {kind}. Remove it, or scale the points down."
        )


def widened(values: ArrayLike) -> Array:
    """The values in at least single precision, which squared distances need."""
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def only(points: Points, kept: Bool[Array, " n"]) -> Points:
    """The points, with all but these made padding."""
    kept &= points.mask
    return Points(
        values=jnp.where(kept[:, None], points.values, 0), labels=points.labels, mask=kept
    )


def evenly_spaced(mask: Bool[Array, " n"], most: int) -> tuple[Array, Array]:
    """The positions of at most `most` real rows, whatever the padding, and a mask for them."""
    if len(mask) <= most:
        return jnp.arange(len(mask)), mask
    count, places = jnp.sum(mask), jnp.arange(most)
    stride = jnp.maximum(-(-count // most), 1)
    # Each row lies elsewhere in its stride, or classes that take turns could be missed whole.
    ranks = places * stride + (places * _GOLDEN % 1 * stride).astype(int)
    real = ranks < count
    return jnp.where(real, jnp.searchsorted(jnp.cumsum(mask), ranks + 1), 0), real


def is_traced(*values: Any) -> bool:
    """Whether any of the values is unknown until the compiled program runs."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def require_positive(**values: Any) -> None:
    """Refuses any named value that is known now and is not one float32 number above zero."""
    for name, value in values.items():
        if value is None:  # It is left to be measured.
            continue
        if np.ndim(value) or not (is_traced(value) or 0 < value <= _LARGEST):
            raise InputError(f"{name} must be a finite number above 0, but is {value}.")


def require_count(minimum: int, **values: Any) -> None:
    """Refuses any named value that is not a whole number known at compile time, or is too small."""
    for name, value in values.items():
        if is_traced(value):
            raise InputError(f"{name} must be known at compile time. Make it a static argument.")
        if not isinstance(value, int | np.integer) or value < minimum:
            raise InputError(f"{name} must be a whole number from {minimum} up, but is {value}.")


def _as_array(values: Any) -> Any:
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _require_column(name: str, column: Any, rows: int, kind: type) -> None:
    if column.shape != (rows,) or not jnp.issubdtype(column.dtype, kind):
        raise InputError(
            f"{name} must hold one {kind.__name__} for each of the {rows} points, but is "
            f"{column.dtype} of shape {column.shape}."
        )


def _require_known_labels(labels: np.ndarray, way: int) -> None:
    wrong = labels[(labels < UNLABELLED) | (labels >= way)]
    if wrong.size:
        raise InputError(
            f"Label {wrong[0]} does not fit way={way}. Pass the number of classes as `way`, "
            "number the classes from 0, and give unlabelled points -1."
        )


@jax.jit
def _clean(values: Any, labels: Any, mask: Any, way: int) -> Points:
    labels = labels.astype(jnp.int32)
    mask = mask & (labels >= UNLABELLED) & (labels < way)
    # Padding may hold anything, and a NaN would reach sums and gradients through 0 * NaN.
    return Points(
        values=jnp.where(mask[:, None], widened(values), 0),
        labels=jnp.where(mask, labels, UNLABELLED),
        mask=mask,
    )
