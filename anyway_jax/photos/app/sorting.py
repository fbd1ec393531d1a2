"""How the pile is sorted under some answers, how right that is, and what the page gets of it."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np

from anyway_jax.datasets.names import reading_order
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.log import CHECK, QUESTION, Log
from anyway_jax.photos.model.clusters import Tree, halves
from anyway_jax.photos.model.distances import by_size
from anyway_jax.photos.model.questions import Advice, Mask, advise
from anyway_jax.photos.model.scorer import Numbers, Verdicts
from anyway_jax.photos.model.training import PhotoModel, wilson_interval
from anyway_jax.photos.pile import Pile, rows_by

_QUESTIONS, _SEEN_IN_SPLIT = 40, 1000

_RATES = np.arange(51) / 100
_LIKELY, _UNDO_STEPS = 4, 30


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Shown:
    """The photos that the page can show: the pile, then labelled examples from elsewhere.

    Attributes:
        photos: All of them. Each keeps its row for as long as the page is served.
        in_pile: How many are the pile's.
        tree: Their clusters.
    """

    photos: Pile
    in_pile: int
    tree: Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Sorting:
    """Without a label there is no model, and every photo is unknown.

    Attributes:
        shown: The photos.
        album: The answers, to which nothing may be added any more, and what was fitted to them.
        gone: The rows whose files have been found missing.
    """

    shown: Shown
    album: Album
    gone: frozenset[int] = frozenset()

    @property
    def log(self) -> Log:
        return self.album.log

    @property
    def model(self) -> PhotoModel | None:
        return self.album.model

    @property
    def rate(self) -> float:
        """The share of known photos that may be called unknown."""
        return self.album.settings.reject_rate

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
        """Each photo's rows. While the pile grows, those after it come to mean other photos."""
        return rows_by(self.photos[: self.shown.in_pile if self.shown.photos.waiting else None])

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


def require_whole(shown: Shown) -> None:
    """Refuses what would speak for the whole pile, while a part of it is not yet embedded."""
    if waiting := shown.photos.waiting:
        raise InputError(f"{waiting:,} more photos are on their way. Try again once they show.")


def draw_check(sorting: Sorting, size: object) -> tuple[list[int], dict[str, Any]]:
    """A sample of the photos without a label, and how each is sorted: its class, or None.

    It gives an honest accuracy, since those verdicts are from before the sample was labelled.
    """
    if type(size) is not int or size < 1:
        raise InputError("A check needs a number of photos.")
    require_whole(sorting.shown)
    keys = sorting.shown.photos.keys
    open_rows = list({keys[row]: int(row) for row in np.flatnonzero(sorting.open)}.values())
    if sorting.model is None or not open_rows:
        raise InputError("A check needs some labels, and some photos without one.")
    rows = np.random.default_rng().permutation(open_rows)[:size].tolist()
    return rows, {
        "verdicts": [None if sorting.unknown[r] else sorting.ids[sorting.best[r]] for r in rows],
        "classes": [sorting.ids[number] for number in sorting.numbers],
        "among": len(open_rows),
        "sorting": {"rate": sorting.rate, "pile": _digest_of_pile(sorting)},
    }


def check_result(sorting: Sorting) -> dict[str, Any] | None:
    """The latest check's figures so far, and the rows still to ask.

    A photo counts only if it was answered in the check, and so was looked at. "Unknown" is right
    for a class that was new. The interval allows for every skipped photo to be wrong, or right.
    """
    log = sorting.log
    start = max((n for n, entry in enumerate(log.live) if entry.kind == "check"), default=None)
    if start is None or not (check := log.live[start]).photos:
        return None
    later = log.live[start + 1 :]
    said = {key: e.kind for e in later if e.source == CHECK for key in e.photos}
    classes = set(map(log.now, check.value["classes"]))
    right, skipped, waiting = [], 0, []
    for key, verdict in zip(check.photos, check.value["verdicts"], strict=True):
        rows = [row for row in sorting.rows.get(log.photo(key), ()) if row not in sorting.gone]
        if said.get(key) == "label" and (truth := log.class_of(key)):
            right.append(truth == log.now(verdict) if verdict else truth not in classes)
        elif said.get(key) == "skip":
            skipped += 1
        elif rows:
            waiting.append(rows[0])
    seen, interval = len(right) + skipped, None
    if right:
        low, high = (wilson_interval((sum(right) + n) / seen, seen) for n in (0, skipped))
        interval = low[0], high[1]
    then = check.value["sorting"] or {}
    changes = {
        "the threshold has moved": then.get("rate", sorting.rate) != sorting.rate,
        "the pile has changed": then.get("pile") not in (None, _digest_of_pile(sorting)),
        "the labels have changed": not then
        or any(e.kind in ("label", "merge", "remove") and e.source != CHECK for e in later),
    }
    return {
        "id": check.id,
        "among": check.value["among"],
        "answered": len(right),
        "right": sum(right),
        "skipped": skipped,
        "interval": interval,
        "stale": [change for change, happened in changes.items() if happened],
        "rows": waiting,
    }


def _digest_of_pile(sorting: Sorting) -> str:
    return hashlib.sha256(
        b"".join(sorted(set(sorting.photos[: sorting.shown.in_pile])))
    ).hexdigest()


def as_json(sorting: Sorting) -> dict[str, Any]:
    """All that changes with an answer. Shares and cosines are in millionths."""
    log, model, verdicts = sorting.log, sorting.model, sorting.verdicts
    check, undoable = check_result(sorting), log.undoable()[:_UNDO_STEPS]
    steps = [
        {
            "id": entry.id,
            "do": entry.kind,
            "words": entry.words,
            "in": entry.source,
            "rows": [row for key in entry.photos[:1] for row in sorting.rows.get(key, ())[:1]]
            * (entry.kind in ("label", "skip")),
        }
        for entry in undoable
    ]
    folders = zip(sorting.groups.tolist(), sorting.unknown_groups().tolist(), strict=False)
    found = {
        "classes": [{"id": of, "name": str(log.names[of])} for of in sorting.ids],
        "label": sorting.labels.tolist(),
        "group": sorting.groups.tolist(),
        "group_numbers": {group: number for group, number in folders if number >= 0},
        "rate": sorting.rate,
        "questions": [dataclasses.asdict(question) for question in sorting.advice.questions],
        "skipped": np.flatnonzero(sorting.skipped).tolist(),
        "gone": sorted(sorting.gone),
        "check": check,
        "undo": steps,
        "model": None,
    }
    if model is None or verdicts is None:
        return found
    asked = [one.row for one in sorting.advice.questions] + (check["rows"] if check else [])
    chances = model.sorter.probabilities(sorting.shown.photos.features[asked or [0]])
    likely = sorting.numbers[np.argsort(-chances, 1)[:, :_LIKELY]].tolist()
    thresholds = [model.threshold_at(rate)[0] for rate in _RATES.tolist()]
    found["model"] = {
        "best": sorting.best.tolist(),
        "second": sorting.numbers[verdicts.second].tolist(),
        "confidence": _millionths(verdicts.confidence),
        "familiarity": _millionths(verdicts.familiarity),
        "threshold": 1e6 * model.sorter.threshold,
        "thresholds": [1e6 * threshold for threshold in thresholds],
        "guessed": bool(model.summary.warning),
        "second_groups": sorting.second_groups,
        "likely": dict(zip(asked, likely, strict=False)),
    }
    return found


def _millionths(values: np.ndarray) -> list[int]:
    return np.rint(1e6 * values.astype(float)).astype(int).tolist()
