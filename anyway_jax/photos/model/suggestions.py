"""Which photos would teach the model most if they were labelled."""

import itertools

import numpy as np
from jaxtyping import Bool, Float, Int

from anyway_jax.photos.model.scorer import Verdicts

SUGGESTIONS = 16

_SURE = 0.9


def worth_labelling(
    points: Float[np.ndarray, "n d"],
    verdicts: Verdicts,
    groups: Int[np.ndarray, " n"],
    is_new: Bool[np.ndarray, " n"],
) -> list[int]:
    """Rows without a label yet, in turn: the heart of an unknown group, and a close call."""
    turns = itertools.zip_longest(_hearts(points, groups, is_new), _close_calls(verdicts, is_new))
    return [row for turn in turns for row in turn if row is not None][:SUGGESTIONS]


def _hearts(points: np.ndarray, groups: np.ndarray, is_new: np.ndarray) -> list[int]:
    """The most typical member of each group, the largest first. One label may name them all."""
    hearts = []
    for group in range(min(groups.max() + 1, SUGGESTIONS)):
        members = np.flatnonzero((groups == group) & is_new)
        if len(members) > 1:
            hearts.append(int(members[np.argmax(points[members] @ points[members].mean(0))]))
    return hearts


def _close_calls(verdicts: Verdicts, is_new: np.ndarray) -> list[int]:
    """The least certain known image between each pair of classes, so that the rows differ."""
    unsure = np.flatnonzero(verdicts.known & is_new & (verdicts.confidence < _SURE))
    by_pair: dict[frozenset[int], int] = {}
    for row in unsure[np.argsort(verdicts.confidence[unsure], kind="stable")]:
        by_pair.setdefault(frozenset((verdicts.best[row], verdicts.second[row])), int(row))
    return list(by_pair.values())
