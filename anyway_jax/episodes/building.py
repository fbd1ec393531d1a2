"""Supports and episodes from a user's own arrays, checked on the host.

JAX clamps a bad index without a word, so labels must be checked before they reach compiled code.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from anyway_jax.episodes.episode import Episode, Support, as_float
from anyway_jax.errors import InputError, require_at_least


def make_support(
    examples: Any,
    labels: Any,
    *,
    way: int | None = None,
    mask: Any = None,
    unlabelled: Any = None,
    unlabelled_mask: Any = None,
) -> Support:
    """Checks arrays and makes a support set of them.

    Args:
        examples: uint8 images, float images in [0, 1], or embeddings; one per row.
        labels: Integers from 0 to `way - 1`. Every class needs an example; shots may differ.
            For other labels, use `names, labels = numpy.unique(yours, return_inverse=True)`.
        way: The number of classes. By default, the largest label plus one.
        mask: True for real rows and False for padding. By default, all are real.
        unlabelled: Examples without a label.
        unlabelled_mask: The same as `mask`, for those.

    Examples:
        >>> import numpy as np
        >>> from anyway_jax import make_support
        >>> names, labels = np.unique(["dog", "cat", "dog"], return_inverse=True)
        >>> support = make_support([[0.0], [9.0], [1.0]], labels, unlabelled=[[0.5], [30.0]])
        >>> support.way, support.labels.tolist(), len(support.unlabelled)
        (2, [1, 0, 1], 2)
    """
    examples, mask = _rows("examples", examples, mask, like=None)
    if not mask.any():
        raise InputError("A support set needs at least one labelled example.")
    labels = _integers("labels", labels, len(examples))
    way = int(labels[mask].max()) + 1 if way is None else way
    require_at_least(1, way=way)
    labels = _in_range("labels", labels, mask, way)
    present = np.unique(labels[mask])
    if len(present) < way:
        first = np.setdiff1d(np.arange(len(present) + 1), present)[0]
        raise InputError(
            f"Class {first} of this {way}-way support has no example. Labels must run from 0 to "
            "way - 1: renumber them with numpy.unique(labels, return_inverse=True)."
        )
    unlabelled = examples[:0] if unlabelled is None else unlabelled
    unlabelled, unlabelled_mask = _rows("unlabelled", unlabelled, unlabelled_mask, like=examples)
    return Support(
        way=way,
        examples=as_float(examples),
        labels=jnp.asarray(labels),
        mask=jnp.asarray(mask),
        unlabelled=as_float(unlabelled),
        unlabelled_mask=jnp.asarray(unlabelled_mask),
    )


def make_episode(
    support: Support, queries: Any, labels: Any, *, mask: Any = None, class_ids: Any = None
) -> Episode:
    """Checks queries and their labels, and joins them to a support set.

    Args:
        support: From `make_support`.
        queries: Examples of the support's shape.
        labels: Each query's class, from 0 to `support.way - 1`.
        mask: True for real queries and False for padding.
        class_ids: For each label, its class in the training set, below `Spec.classes`. Only
            semantic losses and cumulative memory read these.

    Examples:
        The second query lies beside the other class, so half of the answers are right:

        >>> import jax
        >>> from anyway_jax import Spec, make_episode, make_support, protonet_head
        >>> support = make_support([[0.0], [2.0], [9.0]], [0, 0, 1])
        >>> episode = make_episode(support, [[1.0], [8.0]], [0, 0])
        >>> key, head = jax.random.key(0), protonet_head()
        >>> loss, aux = jax.jit(head.loss)(head.init(key, Spec(input_shape=(1,))), key, episode)
        >>> float(aux.metrics["accuracy"])
        0.5
    """
    queries, mask = _rows("queries", queries, mask, like=support.examples)
    labels = _integers("query labels", labels, len(queries))
    ids = np.full(support.way, -1) if class_ids is None else class_ids
    ids = jnp.asarray(_integers("class_ids", ids, support.way), jnp.int32)
    return Episode(
        support=support,
        queries=as_float(queries),
        query_labels=jnp.asarray(_in_range("query labels", labels, mask, support.way)),
        query_mask=jnp.asarray(mask),
        class_ids=ids,
        partner_ids=ids,
        mix_ratio=jnp.ones((), jnp.float32),
    )


def checked_examples(name: str, examples: Any, mask: np.ndarray | None = None) -> np.ndarray:
    """Refuses what is not a batch of finite floats or uint8 pixels."""
    examples = _on_host(name, examples)
    if examples.ndim < 2:
        raise InputError(f"{name} must hold one example per row, but has shape {examples.shape}.")
    if examples.dtype == np.uint8:
        if examples.ndim == 2:
            raise InputError(
                f"{name} are rows of uint8, which may be features or pixels. Convert features with "
                "astype(float), and divide pixels by 255."
            )
        return examples
    if not jnp.issubdtype(examples.dtype, jnp.floating):
        raise InputError(f"{name} must be uint8 pixels or floats, but is {examples.dtype}.")
    with np.errstate(over="ignore"):
        held = examples.astype(jax.dtypes.canonicalize_dtype(examples.dtype), copy=False)
    broken = ~np.isfinite(held).all(axis=tuple(range(1, examples.ndim)))
    broken = broken if mask is None else broken & mask
    if broken.any():
        raise InputError(
            f"Row {np.argmax(broken)} of {name} holds NaN or infinity, as {held.dtype}."
        )
    return examples


def _on_host(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        raise InputError(
            f"{name} cannot be checked under jit, vmap or grad. Make the support or the episode "
            "outside and pass it in, or fill in anyway_jax.Support yourself."
        ) from None
    except ValueError as error:
        raise InputError(f"The rows of {name} do not all have the same shape.") from error


def _rows(name: str, examples: Any, mask: Any, like: Any) -> tuple[np.ndarray, np.ndarray]:
    examples = _on_host(name, examples)
    rows = examples.shape[:1]
    mask = np.ones(rows, bool) if mask is None else _on_host(f"The mask of {name}", mask)
    if mask.shape != rows or mask.dtype != bool:
        raise InputError(
            f"The mask of {name} must be booleans of shape {rows}, not {mask.dtype} {mask.shape}."
        )
    examples = checked_examples(name, examples, mask)
    if like is not None and examples.shape[1:] != like.shape[1:]:
        raise InputError(
            f"Each row of {name} has shape {examples.shape[1:]}, "
            f"but the labelled examples have {like.shape[1:]}."
        )
    return examples, mask


def _integers(name: str, values: Any, length: int) -> np.ndarray:
    values = _on_host(name, values)
    if values.shape != (length,):
        raise InputError(f"{name} must have shape ({length},), but has {values.shape}.")
    if not np.issubdtype(values.dtype, np.integer):
        raise InputError(
            f"{name} must be integers, but are {values.dtype}. "
            "Number them with numpy.unique(labels, return_inverse=True)."
        )
    return values


def _in_range(name: str, labels: np.ndarray, mask: np.ndarray, way: int) -> np.ndarray:
    outside = mask & ((labels < 0) | (labels >= way))
    if outside.any():
        row = np.argmax(outside)
        raise InputError(f"{name} must lie in 0..{way - 1}, but row {row} has {labels[row]}.")
    return np.where(mask, labels, 0).astype(np.int32)
