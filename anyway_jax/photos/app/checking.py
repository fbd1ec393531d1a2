"""An honest accuracy: a random sample, judged by the verdicts from before it was labelled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.app.answers import Answers
from anyway_jax.photos.model.training import wilson_interval


def draw_check(
    answers: Answers, keys: Sequence[bytes], verdicts: Sequence[str | None], size: object
) -> dict[str, Any]:
    """A sample of the photos without a label. A verdict is a class's name, or None for unknown."""
    if type(size) is not int or size < 1:
        raise InputError("A check needs a number of photos.")
    open_rows = list(
        {key: row for row, key in enumerate(keys) if key not in answers.labels}.values()
    )
    if not answers.labels or not open_rows:
        raise InputError("A check needs some labels, and some photos without one.")
    rows = np.random.default_rng().permutation(open_rows)[:size]
    return {
        "photos": [keys[row].hex() for row in rows],
        "verdicts": [verdicts[row] for row in rows],
        "classes": sorted(set(map(str, answers.labels.values()))),
        "among": len(open_rows),
        "labels": len(answers.labels),
    }


def check_result(answers: Answers, rows: Mapping[bytes, Sequence[int]]) -> dict[str, Any] | None:
    """The figures so far, and the rows still to ask.

    Photos count in the order of the draw and up to the first without an answer, so that passing
    over hard ones cannot raise the figure. "Unknown" is right for a class that was new.
    """
    if (check := answers.check) is None:
        return None
    keys, right = [bytes.fromhex(photo) for photo in check["photos"]], []
    for key, verdict in zip(keys, check["verdicts"], strict=True):
        if key not in answers.labels:
            break
        name = str(answers.labels[key])
        right.append(name == verdict if verdict is not None else name not in check["classes"])
    waiting = [key for key in keys if key not in answers.labels]
    if not all(key in rows for key in waiting):  # It was drawn from another pile.
        return None
    return {
        "size": len(keys),
        "among": check["among"],
        "answered": len(right),
        "right": sum(right),
        "interval": wilson_interval(sum(right) / len(right), len(right)) if right else None,
        "later_labels": max(len(answers.labels) - check["labels"] - len(right), 0),
        "rows": [rows[key][0] for key in waiting],
    }
