"""One pile and one model file. Every change is fitted and on disk before it counts."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.app.answers import Action, Answers, changed, undone
from anyway_jax.photos.app.checking import draw_check
from anyway_jax.photos.app.sorting import Shown, Sorting
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.model import file
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import Examples, extended
from anyway_jax.photos.model.scorer import Space
from anyway_jax.photos.model.training import FitSummary, PhotoModel, fit_model, with_reject_rate
from anyway_jax.photos.model.tree import grow_tree
from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, writing
from anyway_jax.photos.pile import Pile, labelled_photos, sorted_photos
from anyway_jax.photos.predicting import require_no_hidden_edits

MOST_LABELS, MOST_UNLABELLED = 512, 1024
"""The photos that one fit sees, so that it keeps up with the answers. The file has every label."""

_CHOOSE_AFTER = 0.2  # A change by this share in the number of labels.
_LEAST_PER_CLASS, _UNDO_STEPS = 10, 200


class Session:
    """Not for several threads at once.

    Args:
        path: The model file. It need not exist.
        encoder: What embedded the pile.
        pile: The photos to sort.
        given: Labelled photos to add. A label that the file already has for one of them stays.
        reject_rate: Replaces the file's.
    """

    def __init__(
        self,
        path: Path,
        encoder: Encoder,
        pile: Pile,
        given: Examples | None = None,
        reject_rate: float | None = None,
    ) -> None:
        self.path, self.pile, self._encoder, self.revision = path, pile, encoder, 0
        self._photos: dict[bytes, tuple[np.ndarray, str]] = {}
        self._chosen: tuple[int, int, SorterOptions, FitSummary] | None = None
        self._history: list[tuple[str, Answers, Answers]] = []
        self._sample = [
            pile.keys[row] for row in np.random.RandomState(0).permutation(len(pile.keys))
        ]
        with file.changing(path):
            answers, model, examples = self._read()
            examples = extended(given, examples) if given and examples else examples or given
            self._remember(examples)
            for key, features, photo in zip(pile.keys, pile.features, pile.paths, strict=True):
                self._photos[key] = features, str(photo.absolute())
            self.shown = _shown(pile, examples)
            self.sorting = Sorting(self.shown, answers, model)
            start = dataclasses.replace(
                answers,
                labels=examples.answers() if examples else {},
                reject_rate=answers.reject_rate if reject_rate is None else reject_rate,
            )
            if start != answers:
                self._save(start)

    def state(self) -> dict[str, Any]:
        """The sorting, as the page receives it."""
        undo = self._history[-1][0] if self._history else None
        return self.sorting.as_json() | {"revision": self.revision, "undo": undo}

    def follow_file(self) -> None:
        """Takes up what another command has written to the model file."""
        if file.stamp(self.path) != self._stamp and self.path.exists():
            answers, model, examples = self._read()
            self._remember(examples)
            self.sorting, self.revision = Sorting(self.shown, answers, model), self.revision + 1

    def change(self, actions: Sequence[Action]) -> None:
        """Applies all the actions and saves them, or else none."""
        with explaining_paths(), file.changing(self.path):
            self.follow_file()
            answers, history = self.sorting.answers, list(self._history)
            for action in actions:
                if action.get("do") == "undo":
                    answers = undone(answers, *history.pop()[1:]) if history else answers
                    continue
                after, words = self._after(answers, action)
                history += [(words, answers, after)] * (after != answers)
                answers = after
            self._save(answers)
            self._history = history[-_UNDO_STEPS:]

    @explaining_paths()
    def finish(self, outputs: Outputs) -> tuple[list[str], bool]:
        """Writes the sorting as the page shows it. See `Outputs.write`."""
        self.follow_file()
        now = self.sorting
        if now.model is None or now.verdicts is None:
            raise InputError("No photo has a label yet. Name at least one class first.")
        outputs.require_usable(self.pile.paths, self.path)
        require_no_hidden_edits(outputs.table, now.model, self.pile.paths, now.verdicts)
        rows = sorted_photos(now.model, self.pile, now.verdicts, now.unknown_groups(), now.advice)
        return outputs.write(rows, {}, [])

    def warm_up(self) -> None:
        """Compiles the heads on made-up labels, so that the first answers need not wait."""
        made_up = {key: number % 2 for number, key in enumerate(self._sample[:6])}
        answers = self.sorting.answers
        self._fit(dataclasses.replace(answers, labels=answers.labels or made_up))
        self._chosen = self._chosen if answers.labels else None

    def _after(self, answers: Answers, action: Action) -> tuple[Answers, str]:
        if action.get("do") != "check":
            return changed(answers, action, self.shown.photos.keys)
        if answers != self.sorting.answers:  # The sample must meet the verdicts of these answers.
            sorting = Sorting(self.shown, answers, self._fit(answers)[0])
        else:
            sorting = self.sorting
        check = draw_check(answers, self.pile.keys, sorting.verdict_names(), action.get("size"))
        return dataclasses.replace(answers, check=check), "start a check"

    def _read(self) -> tuple[Answers, PhotoModel | None, Examples | None]:
        stamp, stored = file.stamp(self.path), file.read_labels(self.path)
        if stored and stored.encoder != self._encoder:
            raise InputError(f"{self.path} now has another encoder. Start anyway-jax label again.")
        self._stamp = stamp
        self._settings = stored.settings if stored else SorterOptions()
        self._notes = dict(stored.notes) if stored else {}
        self._stored_keys = stored.examples.keys if stored else []
        answers = Answers(
            labels=stored.examples.answers() if stored else {},
            reject_rate=self._settings.reject_rate,
            **self._notes.get("page", {}),
        )
        if stored is None or stored.model is None:
            return answers, None, stored.examples if stored else None
        return answers, with_reject_rate(stored.model, answers.reject_rate), stored.examples

    def _remember(self, examples: Examples | None) -> None:
        if examples:
            known = zip(
                examples.keys, zip(examples.features, examples.names, strict=True), strict=True
            )
            self._photos = dict(known) | self._photos

    def _save(self, answers: Answers) -> None:
        model, before = self.sorting.model, self.sorting.answers
        if model is not None and answers.labels == before.labels:
            model, examples = with_reject_rate(model, answers.reject_rate), model.examples
        else:
            model, examples = self._fit(answers)
        notes = self._notes | {"page": answers.notes()}
        notes |= {"boxes": True} if any(self.pile.boxes) else {}
        settings = dataclasses.replace(self._settings, reject_rate=answers.reject_rate)
        with writing(MODEL, self.path):
            if model is None:
                file.write_unfitted(self.path, self._encoder, settings, examples, notes)
            else:
                file.write_model(self.path, dataclasses.replace(model, notes=notes))
        self._stamp = file.stamp(self.path)
        self.sorting, self.revision = Sorting(self.shown, answers, model), self.revision + 1

    def _fit(self, answers: Answers) -> tuple[PhotoModel | None, Examples]:
        """The model, and the examples for its file, with those that the fit saw in front."""
        labels, by_class = answers.labels, collections.defaultdict(list)
        for key, label in labels.items():
            by_class[label].append(key)
        room = max(MOST_LABELS // max(len(by_class), 1), _LEAST_PER_CLASS)
        # By digest, which is as good as at random, and does not depend on the order of answers.
        seen = [key for keys in by_class.values() for key in sorted(keys)[:room]]
        others = (
            key for key in dict.fromkeys([*self._sample, *self._stored_keys]) if key not in labels
        )
        seen += [key for key, _ in zip(others, range(MOST_UNLABELLED), strict=False)]
        keys = list(dict.fromkeys([*seen, *labels, *self._stored_keys]))
        examples = Examples(
            features=np.stack([self._photos[key][0] for key in keys]),
            labels=[labels.get(key) for key in keys],
            keys=keys,
            names=[self._photos[key][1] for key in keys],
        )
        if not labels:
            return None, examples
        settings = dataclasses.replace(self._settings, reject_rate=answers.reject_rate)
        fixed = self._recent_choice(len(labels), len(by_class))
        fast = dataclasses.replace(settings, **fixed)
        model, _ = fit_model(examples.take(range(len(seen))), self._encoder, fast)
        if not fixed:
            self._chosen = len(labels), len(by_class), settings, model.summary
        return dataclasses.replace(model, examples=examples, settings=settings), examples

    def _recent_choice(self, labels: int, classes: int) -> dict[str, Any]:
        """Comparing the heads takes most of a fit's time, and a few labels seldom matter to it."""
        if self._chosen is None:
            return {}
        then, classes_then, settings, summary = self._chosen
        same = (
            dataclasses.replace(settings, reject_rate=self._settings.reject_rate) == self._settings
        )
        if not same or classes != classes_then or abs(labels - then) > _CHOOSE_AFTER * then:
            return {}
        return {"head": summary.head, "use_unlabelled": summary.uses_unlabelled}


def _shown(pile: Pile, examples: Examples | None) -> Shown:
    photos = pile
    if examples is not None:
        outside = [row for row, key in enumerate(examples.keys) if key not in pile.rows]
        examples = examples.take(outside)
        rows = {
            path: row for own in labelled_photos(examples).values() for path, row in own.items()
        }
        more = examples.take(list(rows.values()))
        photos = dataclasses.replace(
            pile,
            paths=[*pile.paths, *rows],
            keys=pile.keys + more.keys,
            features=np.concatenate([pile.features, more.features]),
            boxes=pile.boxes + [None] * len(rows),
        )
    points = Space().place(photos.features)
    return Shown(photos=photos, in_pile=len(pile.paths), points=points, tree=grow_tree(points))
