"""Fitting again after each answer, quickly enough to keep up with the next."""

import collections
import dataclasses
from typing import Any

from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import Examples
from anyway_jax.photos.model.training import FitSummary, PhotoModel, fit_model

MOST_LABELS, MOST_UNLABELLED = 512, 1024
"""The photos that one fit sees. The file has every label."""

_CHOOSE_AFTER = 0.2  # A change by this share in the number of labels.
_LEAST_PER_CLASS = 10


class Refitter:
    """Remembers its last choice of head, since comparing the heads takes most of a fit's time."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._chosen: tuple[int, int, SorterOptions, FitSummary] | None = None

    def fit(
        self, photos: Examples, kept: set[bytes], settings: SorterOptions
    ) -> tuple[PhotoModel | None, Examples]:
        """The model, and its examples: those that it saw, every other label, and those `kept`."""
        by_class = collections.defaultdict(list)
        # By digest, which is as good as at random, and does not depend on the order of answers.
        for row in sorted(range(len(photos.keys)), key=photos.keys.__getitem__):
            by_class[photos.labels[row]].append(row)
        unlabelled = by_class.pop(None, [])
        room = max(MOST_LABELS // max(len(by_class), 1), _LEAST_PER_CLASS)
        seen = [row for rows in by_class.values() for row in rows[:room]]
        seen += unlabelled[:MOST_UNLABELLED]
        others = [row for rows in by_class.values() for row in rows[room:]]
        others += [row for row in unlabelled[MOST_UNLABELLED:] if photos.keys[row] in kept]
        examples = photos.take(seen + others)
        if not by_class:
            return None, examples
        counts = len(photos.keys) - len(unlabelled), len(by_class)
        fixed = self._recent_choice(*counts, settings)
        model, _ = fit_model(
            photos.take(seen), self._encoder, dataclasses.replace(settings, **fixed)
        )
        if not fixed:
            self._chosen = *counts, settings, model.summary
        return dataclasses.replace(model, examples=examples, settings=settings), examples

    def _recent_choice(self, labels: int, classes: int, now: SorterOptions) -> dict[str, Any]:
        if self._chosen is None:
            return {}
        then, classes_then, settings, summary = self._chosen
        same = dataclasses.replace(settings, reject_rate=now.reject_rate) == now
        if not same or classes != classes_then or abs(labels - then) > _CHOOSE_AFTER * then:
            return {}
        return {"head": summary.head, "use_unlabelled": summary.uses_unlabelled}
