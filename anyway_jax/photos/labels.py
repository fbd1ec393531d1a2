"""Labels as callers give them, and the class numbers that stand for them."""

import numbers
import reprlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from anyway_jax.errors import InputError

UNLABELLED = -1

_ONE_EACH = "y must be a flat list with one label for each row of X: a string, a number or None."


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
