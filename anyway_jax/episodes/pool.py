"""Examples with an index by class: what episodes are drawn from."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, Shaped

from anyway_jax.datasets.image_set import ImageSet
from anyway_jax.episodes.building import checked_examples
from anyway_jax.errors import InputError, unknown_name
from anyway_jax.records import record, static

Smallest = tuple[tuple[str, int], ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoolSummary:
    """The few facts needed to refuse an impossible episode by name, before anything compiles."""

    source: str
    labelled: int
    partly_labelled: bool
    fewest_examples: Smallest
    fewest_labelled: Smallest
    fewest_unlabelled: Smallest
    fewest_subclasses: Smallest
    mixture: tuple[int, ...] = ()


@record
class ClassIndex:
    """Where each class's examples lie.

    Attributes:
        rows: The examples' rows, grouped by class. Each class's labelled rows come first.
        starts: Each class's first position in `rows`.
        sizes: Each class's number of examples.
        labelled: How many of them have a label.
        members: The classes, grouped by super-class.
        group_starts: Each super-class's first position in `members`.
        group_sizes: Each super-class's number of classes.
    """

    rows: Int[Array, " examples"]
    starts: Int[Array, " classes"]
    sizes: Int[Array, " classes"]
    labelled: Int[Array, " classes"]
    members: Int[Array, " members"]
    group_starts: Int[Array, " superclasses"]
    group_sizes: Int[Array, " superclasses"]
    summary: PoolSummary = static()


@record
class Pool:
    """A data set ready for `sample_episode`. Make one with `make_pool`."""

    examples: Shaped[Any, " examples *shape"]
    index: ClassIndex


def make_pool(
    examples: Any, labels: Any, *, superclasses: Any = None, labelled_fraction: float = 1.0
) -> Pool:
    """Puts examples on the device and indexes them by class.

    Args:
        examples: uint8 images, float images in [0, 1], or embeddings, in any order.
        labels: Each example's class: integers or strings. An episode's `class_ids` are positions
            in `numpy.unique(labels)`.
        superclasses: Each example's super-class, for episodes with `subclasses`.
        labelled_fraction: The share of each class, chosen once, that supports and queries are
            drawn from. Below 1, unlabelled examples come from the rest.

    Examples:
        >>> import numpy as np
        >>> from anyway_jax import make_pool
        >>> pool = make_pool(np.zeros((5, 8, 8, 1), np.uint8), ["cat", "dog", "cat", "dog", "cat"])
        >>> pool.examples.shape, pool.index.sizes.tolist()
        ((5, 8, 8, 1), [3, 2])
    """
    examples = checked_examples("examples", examples)
    labels = np.asarray(labels)
    if labels.shape != (len(examples),) or not len(labels):
        raise InputError(
            f"Give one label per example: there are {len(examples)} examples, "
            f"and the labels have shape {labels.shape}."
        )
    names, first, ids = np.unique(labels, return_index=True, return_inverse=True)
    group_names, group_ids = np.array([]), None
    if superclasses is not None:
        superclasses = np.asarray(superclasses)
        if superclasses.shape != labels.shape or np.any(superclasses != superclasses[first][ids]):
            raise InputError("Give one super-class per example, the same throughout each class.")
        group_names, group_ids = np.unique(superclasses[first], return_inverse=True)
    index = _index(
        ids,
        [str(name) for name in names],
        group_ids,
        [str(name) for name in group_names],
        labelled_fraction,
        "the data",
    )
    return jax.device_put(Pool(examples=examples, index=index))


def pool_of(
    images: ImageSet, *, labelled_fraction: float = 1.0, without_superclasses: Collection[str] = ()
) -> Pool:
    """A data set's split as a pool that is still on the host, and may be memory-mapped.

    The named super-classes stay out of super-class episodes.
    """
    group_ids, group_names = images.superclass_ids, list(images.superclass_names)
    for name in without_superclasses:
        if name not in group_names:
            raise unknown_name(f"super-class of {images.name}", name, group_names)
    if group_ids is not None:
        kept = np.array([name not in without_superclasses for name in group_names])
        group_ids = np.where(kept, np.cumsum(kept) - 1, -1)[group_ids]
        group_names = [name for name in group_names if name not in without_superclasses]
    source = f"the {images.split} split of {images.name}"
    index = _index(
        images.labels, images.class_names, group_ids, group_names, labelled_fraction, source
    )
    summary = dataclasses.replace(index.summary, mixture=images.mixture)
    return Pool(examples=images.images, index=dataclasses.replace(index, summary=summary))


def _index(
    ids: np.ndarray,
    names: Sequence[str],
    group_ids: np.ndarray | None,
    group_names: Sequence[str],
    labelled_fraction: float,
    source: str,
) -> ClassIndex:
    if not 0 < labelled_fraction <= 1:
        raise InputError(f"labelled_fraction must lie in (0, 1], but is {labelled_fraction}.")
    sizes = np.bincount(ids, minlength=len(names))
    labelled = np.round(sizes * labelled_fraction).astype(int)
    # The labelled part belongs to the data set, so no run's seed moves it. NumPy keeps
    # RandomState's stream fixed across releases, which it does not promise of Generator.
    order = np.random.RandomState(0).permutation(len(ids)) if labelled_fraction < 1 else None
    rows = np.argsort(ids, kind="stable") if order is None else np.lexsort((order, ids))
    group_ids = np.full(len(names), -1) if group_ids is None else group_ids
    group_sizes = np.bincount(group_ids[group_ids >= 0], minlength=len(group_names))
    arrays: dict[str, Any] = {
        "rows": rows,
        "starts": np.cumsum(sizes) - sizes,
        "sizes": sizes,
        "labelled": labelled,
        "members": np.argsort(group_ids, kind="stable")[np.sum(group_ids < 0) :],
        "group_starts": np.cumsum(group_sizes) - group_sizes,
        "group_sizes": group_sizes,
    }
    summary = PoolSummary(
        source=source,
        labelled=int(labelled.sum()),
        partly_labelled=labelled_fraction < 1,
        fewest_examples=_smallest(names, sizes),
        fewest_labelled=_smallest(names, labelled),
        fewest_unlabelled=_smallest(names, sizes - labelled),
        fewest_subclasses=_smallest(group_names, group_sizes),
    )
    return ClassIndex(summary=summary, **{k: v.astype(np.int32) for k, v in arrays.items()})


def _smallest(names: Sequence[str], counts: np.ndarray) -> Smallest:
    return tuple((names[i], int(counts[i])) for i in np.argsort(counts, kind="stable")[:6])
