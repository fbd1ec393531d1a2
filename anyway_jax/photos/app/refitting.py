"""Fitting again after each answer, quickly enough to keep up with the next."""

import collections
import dataclasses
from typing import Any

from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.heads import Room
from anyway_jax.photos.model.training import FitSummary, PhotoModel

ROOM = Room(labels=512, unlabelled=1024, classes=64)
"""The photos that one fit sees. Each is padded to that, so that no answer waits for a compiler."""

_CHOOSE_AFTER = 0.2  # A change by this share in the number of labels.
_LEAST_PER_CLASS = 8


class Refitter:
    """Fits to a sample of a large pile.

    Comparing the heads takes most of the time, so the last choice holds until a class comes or
    goes, or the number of labels has changed by a fifth.
    """

    def __init__(self) -> None:
        self._chosen: tuple[int, int, SorterOptions, FitSummary] | None = None

    def fit(self, album: Album, kept: set[bytes]) -> None:
        """Fits the album. It keeps the photos that the fit saw, every label, and those `kept`."""
        photos, labels, settings = album.photos, album.labels(), album.settings
        by_class = collections.defaultdict(list)
        # By digest, which is as good as at random, and does not depend on the order of answers.
        for row in sorted(range(len(photos.keys)), key=photos.keys.__getitem__):
            by_class[labels[row]].append(row)
        unlabelled = by_class.pop(None, [])
        room = max(ROOM.labels // max(len(by_class), 1), _LEAST_PER_CLASS)
        seen = [row for rows in by_class.values() for row in rows[:room]]
        seen += unlabelled[: ROOM.unlabelled]
        others = [row for rows in by_class.values() for row in rows[room:]]
        others += [row for row in unlabelled[ROOM.unlabelled :] if photos.keys[row] in kept]
        album.photos, album.model = photos.take(seen + others), None
        if not by_class:
            return
        counts = len(labels) - len(unlabelled), len(by_class)
        fixed = self._recent_choice(*counts, settings)
        chosen = dataclasses.replace(settings, **fixed)
        model, _ = dataclasses.replace(album, photos=photos.take(seen), settings=chosen).fit(ROOM)
        if not fixed:
            self._chosen = *counts, settings, model.summary
        album.model = PhotoModel.of(
            model.sorter, model.summary, album.photos.features, album.labels()
        )

    def _recent_choice(self, labels: int, classes: int, now: SorterOptions) -> dict[str, Any]:
        if self._chosen is None:
            return {}
        then, classes_then, settings, summary = self._chosen
        same = dataclasses.replace(settings, reject_rate=now.reject_rate) == now
        if not same or classes != classes_then or abs(labels - then) > _CHOOSE_AFTER * then:
            return {}
        return {"head": summary.head, "use_unlabelled": summary.uses_unlabelled}
