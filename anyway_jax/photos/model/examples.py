"""What a model learns from: embeddings, and their labels as callers give them."""

import collections
import dataclasses
import numbers
import reprlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from anyway_jax.datasets.given_images import ImageLike, name_of
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.batches import Embedded

UNLABELLED = -1

_ONE_EACH = "y must be a flat list with one label for each row of X: a string, a number or None."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """One row per example.

    Attributes:
        features: Its embedding.
        labels: Its label, or None.
        keys: The digest of its content; empty for an embedding that was given as such.
        names: What messages call it.
    """

    features: Float[np.ndarray, "n d"]
    labels: list[Any]
    keys: list[bytes]
    names: list[str]

    def take(self, rows: Sequence[int]) -> "Examples":
        """These rows alone."""
        return Examples(
            features=self.features[list(rows)],
            labels=[self.labels[row] for row in rows],
            keys=[self.keys[row] for row in rows],
            names=[self.names[row] for row in rows],
        )

    def answers(self) -> dict[bytes, Any]:
        """The label of each labelled image, by the digest of its content."""
        pairs = zip(self.keys, self.labels, strict=True)
        return {key: label for key, label in pairs if key and label is not None}


NO_EXAMPLES = Examples(features=np.empty((0, 0), np.float32), labels=[], keys=[], names=[])


def of_images(embedded: Embedded, images: Sequence[ImageLike], labels: Sequence[Any]) -> Examples:
    """The images that could be read, with their labels."""
    return Examples(
        features=embedded.features,
        labels=[labels[row] for row in embedded.rows],
        keys=embedded.keys,
        names=[name_of(images[row], row) for row in embedded.rows],
    )


def of_embeddings(features: np.ndarray, labels: list[Any]) -> Examples:
    """A copy of embeddings from elsewhere, with their labels."""
    names = [f"in row {row}" for row in range(len(labels))]
    return Examples(features=features.copy(), labels=labels, keys=[b""] * len(labels), names=names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Copies:
    """Labelled images with the same content.

    Attributes:
        duplicates: The names of each set that agrees on its label, and so counts once.
        conflicts: The names and labels of each set that does not, and so counts as unlabelled.
    """

    duplicates: list[list[str]]
    conflicts: list[list[tuple[str, Any]]]


def without_copies(examples: Examples) -> tuple[Examples, Copies]:
    """Each image once. A labelled copy wins over an unlabelled one."""
    rows_of = collections.defaultdict(list)
    for row, key in enumerate(examples.keys):
        rows_of[key or row].append(row)
    copies, kept, labels = Copies(duplicates=[], conflicts=[]), [], []
    for rows in rows_of.values():
        labelled = [row for row in rows if examples.labels[row] is not None]
        claimed = {examples.labels[row] for row in labelled}
        if len(claimed) > 1:
            copies.conflicts.append([(examples.names[r], examples.labels[r]) for r in labelled])
        elif len(labelled) > 1:
            copies.duplicates.append([examples.names[row] for row in labelled])
        kept.append((labelled or rows)[0])
        labels.append(claimed.pop() if len(claimed) == 1 else None)
    return dataclasses.replace(examples.take(kept), labels=labels), copies


def extended(old: Examples, new: Examples) -> Examples:
    """The rows of both."""
    return Examples(
        features=np.concatenate([old.features, new.features]),
        labels=old.labels + new.labels,
        keys=old.keys + new.keys,
        names=old.names + new.names,
    )


def as_labels(y: Any, rows: int) -> list[Any]:
    """Each row's label as a plain Python value, or None where it has none."""
    if y is None:
        raise InputError("FewShotClassifier requires y to be passed, but the target y is None.")
    try:
        # NumPy would turn ["cat", -1] into strings.
        column = column_or_1d(np.array(y, object) if isinstance(y, list | tuple) else y, warn=True)
    except ValueError as error:
        raise InputError(f"{_ONE_EACH} ({error})") from error
    if column.dtype.kind == "f" and np.isinf(column).any():
        check_array(column, ensure_2d=False, input_name="y")
    if len(column) != rows:
        raise InputError(
            f"X has {rows} rows but y has {len(column)}: inconsistent numbers of samples. "
            "Give each row a label, or None."
        )
    values = [value.item() if isinstance(value, np.generic) else value for value in column.tolist()]
    for row, value in enumerate(values):
        if not isinstance(value, Hashable):
            raise InputError(f"Row {row} of y is {reprlib.repr(value)}. {_ONE_EACH}")
    labels = [None if _is_missing(value) else value for value in values]
    if floats := [label for label in labels if isinstance(label, float)]:
        check_classification_targets(np.unique(floats))
    return labels


def _is_missing(value: Any) -> bool:
    if isinstance(value, numbers.Real):
        return value == UNLABELLED or value != value
    if isinstance(value, str):  # An empty cell, or what NumPy makes of -1 among strings.
        return value in ("", "-1")
    return value is None or repr(value) == "<NA>"  # The missing value of pandas.


def number_classes(labels: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's position among them, or -1."""
    distinct = set(labels) - {None}
    if not distinct:
        raise InputError("No image has a label. Give at least one class one labelled image.")
    kinds = {type(label) for label in distinct}
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        classes = np.array(sorted(distinct))
    else:
        ordered = sorted(
            distinct, key=lambda x: (0, x) if isinstance(x, int | float) else (1, str(x))
        )
        classes = np.fromiter(ordered, object)
    number = {label: index for index, label in enumerate(classes.tolist())}
    return classes, np.array([number.get(label, UNLABELLED) for label in labels])
