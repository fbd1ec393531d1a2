"""How the pile is sorted under some answers."""

import dataclasses
import functools

import numpy as np

from anyway_jax.datasets.names import reading_order
from anyway_jax.photos.model.distances import by_size
from anyway_jax.photos.model.log import QUESTION, Log
from anyway_jax.photos.model.scorer import Matrix, Numbers, Verdicts
from anyway_jax.photos.model.suggestions import Advice, Mask, advise
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.model.tree import Tree, halves
from anyway_jax.photos.pile import Pile, rows_by

_QUESTIONS, _SEEN_IN_SPLIT = 40, 1000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Shown:
    """The photos that the page can show: the pile, then labelled examples from elsewhere.

    Attributes:
        photos: All of them. Each keeps its row for as long as the page is served.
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
    """Without a label there is no model, and every photo is unknown.

    Attributes:
        shown: The photos.
        log: The answers, to which nothing may be added any more.
        model: What was fitted on them.
        rate: The share of known photos that may be called unknown.
        gone: The rows whose files have been found missing.
    """

    shown: Shown
    log: Log
    model: PhotoModel | None
    rate: float
    gone: frozenset[int] = frozenset()

    @functools.cached_property
    def ids(self) -> list[str]:
        """The classes, in the order in which they are numbered here."""
        return sorted(self.log.names, key=lambda of: reading_order(str(self.log.names[of])))

    @functools.cached_property
    def photos(self) -> list[bytes]:
        """Each row's photo, as the log knows it."""
        return [self.log.photo(key) for key in self.shown.photos.keys]

    @functools.cached_property
    def rows(self) -> dict[bytes, list[int]]:
        """Each photo's rows."""
        return rows_by(self.photos)

    @functools.cached_property
    def labels(self) -> Numbers:
        """Each row's label, or -1."""
        numbers: dict[str | None, int] = {of: number for number, of in enumerate(self.ids)}
        return np.array([numbers.get(self.log.class_of(photo), -1) for photo in self.photos])

    @functools.cached_property
    def open(self) -> Mask:
        """The pile's photos that have no label, and can be shown."""
        rows = np.arange(len(self.labels))
        return (self.labels < 0) & (rows < self.shown.in_pile) & ~np.isin(rows, list(self.gone))

    @functools.cached_property
    def numbers(self) -> Numbers:
        """The number of each of the model's classes."""
        numbers = {self.log.names[of]: number for number, of in enumerate(self.ids)}
        return np.array([numbers[y] for y in (self.model.classes.tolist() if self.model else ())])

    @functools.cached_property
    def verdicts(self) -> Verdicts | None:
        features = self.shown.photos.features
        return self.model.sorter.judge(features, exact=False) if self.model else None

    @functools.cached_property
    def best(self) -> Numbers:
        """Each row's likeliest class, or -1 without a model."""
        return self.numbers[self.verdicts.best] if self.verdicts else np.full(len(self.labels), -1)

    @functools.cached_property
    def unknown(self) -> Mask:
        return (self.labels < 0) & (True if self.verdicts is None else ~self.verdicts.known)

    @functools.cached_property
    def groups(self) -> Numbers:
        """The group that each row has if it is unknown, after the user's splits and merges."""
        groups = self.shown.tree.groups.copy()
        for entry in (entry for entry in self.log.live if entry.kind in ("split", "join")):
            named = self._rows_of(entry.photos)
            members = np.flatnonzero(np.isin(groups, groups[named]))
            seen = np.array(named) if len(named) > 1 else members
            if entry.kind == "join" and named:
                groups[members] = groups[named[0]]
            elif len(seen) > 1:
                groups[self.half_of(members, seen)] = groups.max() + 1
        return groups

    @functools.cached_property
    def second_groups(self) -> dict[int, int]:
        """For each row in a second group, the part of it that the user's splits have made."""
        parts = np.zeros(len(self.labels), int)
        for number, entry in enumerate((e for e in self.log.live if e.kind == "part"), 1):
            parts[self._rows_of(entry.photos)] = number
        return {int(row): int(parts[row]) for row in np.flatnonzero(self.advice.second_groups)}

    @functools.cached_property
    def skipped(self) -> Mask:
        """The open rows that the user has passed over in the questions."""
        skipped = np.zeros(len(self.labels), bool)
        for entry in (e for e in self.log.live if e.kind == "skip" and e.source == QUESTION):
            skipped[self._rows_of(entry.photos) if entry.photos else slice(None)] = bool(
                entry.photos
            )
        return skipped & self.open

    @functools.cached_property
    def advice(self) -> Advice:
        tree, verdicts = self.shown.tree, self.verdicts
        return advise(tree, self.labels, verdicts, self.open, _QUESTIONS, skipped=self.skipped)

    def half_of(self, rows: list[int] | Numbers, seen: Numbers | None = None) -> list[int]:
        """The rows on one side, when those `seen`, or else all of them, are cut in two."""
        rows = np.asarray(rows)
        seen = rows if seen is None else seen
        seen = seen[:: -(-len(seen) // _SEEN_IN_SPLIT)]
        return rows[halves(self.shown.tree.points, seen, rows)].tolist()

    def unknown_groups(self) -> Numbers:
        """Each pile photo's group, from 0 for the largest; -1 if it is known."""
        unknown, groups = (one[: self.shown.in_pile] for one in (self.unknown, self.groups))
        numbers = np.full(len(groups), -1)
        numbers[unknown] = by_size(groups[unknown])
        return numbers

    def _rows_of(self, keys: tuple[bytes, ...]) -> list[int]:
        return [row for key in keys for row in self.rows.get(self.log.photo(key), ())]
