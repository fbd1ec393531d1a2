"""How the pile is sorted under some answers, and that sorting as the page receives it."""

import dataclasses
import functools
from typing import Any

import numpy as np

from anyway_jax.datasets.names import reading_order
from anyway_jax.photos.app.answers import Answers
from anyway_jax.photos.app.checking import check_result
from anyway_jax.photos.model.distances import by_size
from anyway_jax.photos.model.scorer import Matrix, Numbers, Verdicts
from anyway_jax.photos.model.suggestions import Advice, advise
from anyway_jax.photos.model.training import PhotoModel, with_reject_rate
from anyway_jax.photos.model.tree import Tree, halves
from anyway_jax.photos.pile import Pile

_RATES = np.arange(51) / 100
_QUESTIONS, _LIKELY, _SEEN_IN_SPLIT = 40, 4, 1000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Shown:
    """The photos that the page can show: the pile, then labelled examples from elsewhere.

    Attributes:
        photos: All of them.
        in_pile: How many are the pile's.
        points: Their embeddings at length 1.
        tree: Their clusters.
    """

    photos: Pile
    in_pile: int
    points: Matrix
    tree: Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Sorting:
    """Without a label there is no model, and every photo is unknown."""

    shown: Shown
    answers: Answers
    model: PhotoModel | None

    @functools.cached_property
    def names(self) -> list[str]:
        """The classes, in the order in which the page numbers them."""
        return sorted(self.answers.by_name(), key=reading_order)

    @functools.cached_property
    def labels(self) -> Numbers:
        """Each row's label, or -1."""
        labels, rows = np.full(len(self.shown.points), -1), self.shown.photos.rows
        numbers = {name: number for number, name in enumerate(self.names)}
        for key, label in self.answers.labels.items():
            for row in rows.get(key, ()):
                labels[row] = numbers[str(label)]
        return labels

    @functools.cached_property
    def verdicts(self) -> Verdicts | None:
        features = self.shown.photos.features
        return self.model.sorter.judge(features, exact=False) if self.model else None

    @functools.cached_property
    def unknown(self) -> np.ndarray:
        return (self.labels < 0) & (True if self.verdicts is None else ~self.verdicts.known)

    @functools.cached_property
    def groups(self) -> Numbers:
        """The group that each row has if it is unknown, after the user's splits and merges."""
        groups, rows_of = self.shown.tree.groups.copy(), self.shown.photos.rows
        for kind, *photos in self.answers.regroupings:
            named = [rows[0] for photo in photos if (rows := rows_of.get(bytes.fromhex(photo)))]
            members = np.flatnonzero(np.isin(groups, groups[named]))
            seen = members[self.unknown[members]]
            if kind == "merge" and named:
                groups[members] = groups[named[0]]
            elif len(seen) > 1:
                seen = seen[:: -(-len(seen) // _SEEN_IN_SPLIT)]
                groups[members[halves(self.shown.tree.points, seen, members)]] = groups.max() + 1
        return groups

    @functools.cached_property
    def advice(self) -> Advice:
        askable = (self.labels < 0) & (np.arange(len(self.labels)) < self.shown.in_pile)
        return advise(self.shown.tree, self.labels, self.verdicts, askable, _QUESTIONS)

    def verdict_names(self) -> list[str | None]:
        """Each pile photo's class, or None if it is unknown."""
        if self.verdicts is None:
            return [None] * self.shown.in_pile
        pairs = zip(self._numbers[self.verdicts.best], self.unknown, strict=True)
        return [None if unknown else self.names[best] for best, unknown in pairs]

    def unknown_groups(self) -> Numbers:
        """Each pile photo's group, from 0 for the largest; -1 if it is known."""
        unknown, groups = (one[: self.shown.in_pile] for one in (self.unknown, self.groups))
        numbers = np.full(len(groups), -1)
        numbers[unknown] = by_size(groups[unknown])
        return numbers

    def as_json(self) -> dict[str, Any]:
        """All that changes with an answer. Shares and cosines are in millionths."""
        check = check_result(self.answers, self.shown.photos.rows)
        found = {
            "classes": self.names,
            "label": self.labels.tolist(),
            "group": self.groups.tolist(),
            "rate": self.answers.reject_rate,
            "questions": [dataclasses.asdict(question) for question in self.advice.questions],
            "check": check,
            "model": None,
        }
        if self.model is None or self.verdicts is None:
            return found
        model, verdicts = self.model, self.verdicts
        asked = [one.row for one in self.advice.questions] + (check["rows"] if check else [])
        chances = model.sorter.probabilities(self.shown.photos.features[asked or [0]])
        likely = self._numbers[np.argsort(-chances, 1)[:, :_LIKELY]].tolist()
        thresholds = [with_reject_rate(model, rate).sorter.threshold for rate in _RATES.tolist()]
        found["model"] = {
            "best": self._numbers[verdicts.best].tolist(),
            "second": self._numbers[verdicts.second].tolist(),
            "confidence": _millionths(verdicts.confidence),
            "familiarity": _millionths(verdicts.familiarity),
            "threshold": 1e6 * model.sorter.threshold,
            "thresholds": [1e6 * threshold for threshold in thresholds],
            "guessed": bool(model.summary.warning),
            "second_groups": np.flatnonzero(self.advice.second_groups).tolist(),
            "likely": dict(zip(asked, likely, strict=False)),
        }
        return found

    @functools.cached_property
    def _numbers(self) -> Numbers:
        """The page's number for each of the model's classes."""
        numbers = {name: number for number, name in enumerate(self.names)}
        return np.array(
            [numbers[str(y)] for y in (self.model.classes.tolist() if self.model else ())]
        )


def _millionths(values: np.ndarray) -> list[int]:
    return np.rint(1e6 * values.astype(float)).astype(int).tolist()
