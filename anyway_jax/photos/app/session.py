"""One pile and one model file. Every change is fitted and on disk before it counts."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.app.actions import Action, apply
from anyway_jax.photos.app.checking import check_result
from anyway_jax.photos.app.refitting import Refitter
from anyway_jax.photos.app.sorting import Shown, Sorting
from anyway_jax.photos.app.state import as_json
from anyway_jax.photos.embedding.boxes import Boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.model import file
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import NO_EXAMPLES, Examples
from anyway_jax.photos.model.log import QUESTION, Log
from anyway_jax.photos.model.scorer import Space
from anyway_jax.photos.model.suggestions import RECENT, has_settled
from anyway_jax.photos.model.training import PhotoModel, with_reject_rate
from anyway_jax.photos.model.tree import grow_tree
from anyway_jax.photos.model.versions import by_photo, joined, recognise
from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, writing
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.photos.pile import Pile, labelled_photos, sorted_photos
from anyway_jax.photos.predicting import as_examples, knowing, require_no_hidden_edits, usable
from anyway_jax.photos.sources import Sources


class Session:
    """Not for several threads at once.

    Args:
        path: The model file. It need not exist.
        encoder: What embedded the pile.
        pile: The photos to sort.
        sources: Folders and tables, of which what is new is added to the answers.
        boxes: What their photos are cropped to.
        reject_rate: Replaces the file's.
    """

    def __init__(
        self,
        path: Path,
        encoder: Encoder,
        pile: Pile,
        sources: Sources | None = None,
        boxes: Boxes | None = None,
        reject_rate: float | None = None,
    ) -> None:
        self.path, self.pile, self._encoder, self.revision = path, pile, encoder, 0
        self._refitter, self._in_pile = Refitter(encoder), as_examples(pile)
        with file.changing(path):
            self._stamp, self._stored = self._read()
            stored, log = self._stored, Log(self._stored.log.entries)
            held = stored.examples
            if sources:
                named = sources.read_into(log, held, encoder, boxes or {}, stored.model)
                held = by_photo(log, [held, named])
            self._photos = joined(log, held, self._in_pile, encoder)
            self.shown = _shown(pile, self._photos)
            self.sorting = Sorting(
                self.shown, stored.log, stored.model, stored.settings.reject_rate
            )
            rate = self.sorting.rate if reject_rate is None else reject_rate
            if len(log.entries) > len(stored.log.entries) or rate != self.sorting.rate:
                self._save(*self._fitted(log, rate))

    def state(self) -> dict[str, Any]:
        """The sorting, as the page receives it."""
        while self._notice_deletions():
            pass
        moved = self._stored.notes.get("moved", [])
        return as_json(self.sorting) | {
            "revision": self.revision,
            "recent": {"answers": len(moved), "moved": round(sum(moved))},
            "settled": has_settled(moved, self.shown.in_pile),
            "outputs": self._stored.notes.get("outputs"),
        }

    def follow_files(self) -> None:
        """Takes up what another command has written to the model file, and deleted photos."""
        if not (self.path if self._stamp else self.path.absolute().parent).exists():
            raise InputError(
                f"{self.path.absolute()} has been moved or deleted, so nothing can be saved. "
                "Put it back, or start anyway-jax label again with its new place."
            )
        if file.stamp(self.path) != self._stamp:
            stamp, stored = self._read()
            self._photos = joined(stored.log, stored.examples, self._in_pile, self._encoder)
            rate, gone = stored.settings.reject_rate, self.sorting.gone
            self._adopt(stamp, stored, Sorting(self.shown, stored.log, stored.model, rate, gone))
        self._notice_deletions()

    @explaining_paths()
    def change(self, actions: Sequence[Action]) -> dict[int, str]:
        """Applies the actions and saves them. Returns why each refused one was, by its position.

        An action whose id is in the log has been applied, so the page may safely send it again.
        """
        self.follow_files()  # Before the lock, which would make a moved folder again.
        with file.changing(self.path):
            self.follow_files()
            sorting, log, refused = self.sorting, Log(self.sorting.log.entries), {}
            applied = {entry.id for entry in log.entries}
            for number, action in enumerate(actions):
                rate = _rate_after(log, self.sorting)
                if action.get("do") in ("check", "rate"):  # They record the sorting that they meet.
                    sorting = self._fitted(Log(log.entries), rate)[1]
                try:
                    if str(action.get("id")) not in applied:
                        apply(log, action, sorting)
                except InputError as error:
                    refused[number] = str(error)
            if len(log.entries) > len(self.sorting.log.entries):
                recognise(log, self._photos, self._in_pile, None)
                self._save(*self._fitted(log, _rate_after(log, self.sorting)))
        return refused

    @explaining_paths()
    def plan(self, outputs: Outputs) -> dict[str, Any]:
        """What `finish` would do."""
        outputs, rows = self._sorted(outputs)
        return outputs.plan(rows, self.pile.skipped.lines).as_json()

    @explaining_paths()
    def finish(
        self,
        outputs: Outputs,
        shown: str | None = None,
        advance: Callable[[int, int], None] = lambda done, total: None,
    ) -> tuple[list[str], bool]:
        """Writes the sorting as the page shows it. See `Outputs.write`."""
        outputs, rows = self._sorted(outputs)
        return outputs.write(rows, {}, self.pile.skipped.lines, shown=shown, advance=advance)

    @explaining_paths()
    def remember(self, form: Mapping[str, Any]) -> None:
        """Keeps the settings of the finish for the next time."""
        self.follow_files()
        with file.changing(self.path):
            self.follow_files()
            if self._stored.notes.get("outputs") != form:
                notes = {**self._stored.notes, "outputs": dict(form)}
                self._save(dataclasses.replace(self._stored, notes=notes), self.sorting)

    def warm_up(self) -> None:
        """Compiles the heads, on made-up labels if need be, so that no answer waits for that."""
        photos = self._photos
        if self.sorting.model:
            self._refitter.fit(photos, set(), self._stored.settings)
            return
        made_up = [row % 2 if row < 6 else None for row in range(len(photos.keys))]
        photos = dataclasses.replace(photos, labels=made_up)
        Refitter(self._encoder).fit(photos, set(), self._stored.settings)

    def _sorted(self, outputs: Outputs) -> tuple[Outputs, list[SortedPhoto]]:
        self.follow_files()
        now = self.sorting
        if now.model is None or now.verdicts is None:
            raise InputError("No photo has a label yet. Name at least one class first.")
        outputs = usable(outputs, now.log, self.pile.paths, self.path)
        require_no_hidden_edits(outputs, now.model, self.pile.paths, now.verdicts)
        model, groups = knowing(now.model, now.log, self.pile), now.unknown_groups()
        step = len(now.log.entries)
        return outputs, sorted_photos(model, self.pile, now.verdicts, groups, now.advice, step)

    def _read(self) -> tuple[str | None, file.Stored]:
        stamp, stored = file.stamp(self.path), file.read_labels(self.path)
        if stored is None:
            empty: dict[str, Any] = {"examples": NO_EXAMPLES, "notes": {}, "model": None}
            return stamp, file.Stored(
                encoder=self._encoder, settings=SorterOptions(), log=Log(), **empty
            )
        if stored.encoder != self._encoder:
            raise InputError(f"{self.path} now has another encoder. Start anyway-jax label again.")
        model = stored.model and with_reject_rate(stored.model, stored.settings.reject_rate)
        return stamp, dataclasses.replace(stored, encoder=self._encoder, model=model)

    def _fitted(self, log: Log, rate: float) -> tuple[file.Stored, Sorting]:
        before, stored = self.sorting, self._stored
        settings = dataclasses.replace(stored.settings, reject_rate=rate)
        model: PhotoModel | None
        if stored.model and log.labels() == before.log.labels():
            model, examples = with_reject_rate(stored.model, rate), stored.examples
        else:
            labels = [log.label_of(key) for key in self._photos.keys]
            photos = dataclasses.replace(self._photos, labels=labels)
            kept = {key for key in photos.keys if log.photo(key) in log.answers}
            model, examples = self._refitter.fit(photos, kept | {*stored.examples.keys}, settings)
        sorting = Sorting(self.shown, log, model, rate, before.gone)
        notes = {**stored.notes, **_moved(stored.notes, before, sorting)}
        notes |= {"boxes": True} if any(self.pile.boxes) else {}
        stored = dataclasses.replace(stored, settings=settings, examples=examples, notes=notes)
        return dataclasses.replace(stored, log=log, model=model), sorting

    def _save(self, stored: file.Stored, sorting: Sorting) -> None:
        with writing(MODEL, self.path):
            file.write_model(self.path, stored)
        self._adopt(file.stamp(self.path), stored, sorting)

    def _adopt(self, stamp: str | None, stored: file.Stored, sorting: Sorting) -> None:
        self._stamp, self._stored, self.sorting = stamp, stored, sorting
        self.revision += 1

    def _notice_deletions(self) -> bool:
        """Looks only at the photos that would be asked about, and at those that were gone."""
        now, paths = self.sorting, self.shown.photos.paths
        check = check_result(now)
        rows = [
            *now.gone,
            *(one.row for one in now.advice.questions),
            *(check or {}).get("rows", ()),
        ]
        gone = frozenset(row for row in rows if not paths[row].is_file())
        if gone != now.gone:
            self._adopt(self._stamp, self._stored, dataclasses.replace(now, gone=gone))
        return gone != now.gone


def _rate_after(log: Log, before: Sorting) -> float:
    """An undo puts the earlier rate back, unless a command has set another since."""
    rate, moves = before.rate, {e.id: e.value for e in log.entries if e.kind == "rate"}
    for entry in log.entries[len(before.log.entries) :]:
        if entry.kind == "rate":
            rate = entry.value[1]
        elif entry.kind == "undo" and entry.of in moves and moves[entry.of][1] == rate:
            rate = moves[entry.of][0]
    return rate


def _moved(notes: Mapping[str, Any], before: Sorting, after: Sorting) -> dict[str, Any]:
    """For each of the last answers to questions, the photos that it moved to another class.

    While classes are being found, answers help, so the count starts again. If that change of
    classes is taken back, the count goes on from where it was.
    """
    recent, known = notes.get("moved", []), {entry.id for entry in before.log.entries}
    old, new = (sorted(one.ids[number] for number in one.numbers) for one in (before, after))
    if len(new) != len(old):
        classes, earlier = notes.get("moved_before", (None, []))
        return {"moved": earlier if classes == new else [], "moved_before": [old, recent]}
    answers = sum(
        e.kind == "label" and e.source == QUESTION and e.id not in known for e in after.log.live
    )
    if not answers:
        return {}
    now = [after.log.now(of) for of in before.ids]
    then = np.array([after.ids.index(of) if of else -1 for of in now] + [-1])[before.best]
    moved = int(np.sum((then != after.best) & after.open))
    return {"moved": [*recent, *[moved / answers] * answers][-RECENT:]}


def _shown(pile: Pile, examples: Examples) -> Shown:
    examples = examples.take([row for row, key in enumerate(examples.keys) if key not in pile.rows])
    rows = {path: row for own in labelled_photos(examples).values() for path, row in own.items()}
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
