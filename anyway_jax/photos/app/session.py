"""One pile and one model file. Every change is fitted and on disk before it counts."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.file import changing, read_album, stamp_of, write_model
from anyway_jax.photos.answers.folders import describe_skipped, find_images, require_images
from anyway_jax.photos.answers.log import QUESTION, Log
from anyway_jax.photos.answers.sources import Sources
from anyway_jax.photos.app.actions import Action, apply
from anyway_jax.photos.app.arrivals import Arrivals
from anyway_jax.photos.app.refitting import ROOM, Refitter
from anyway_jax.photos.app.sorting import Shown, Sorting, as_json, check_result, require_whole
from anyway_jax.photos.embedding.boxes import Boxes, read_boxes
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    Encoder,
    open_encoder,
    reopen,
    tiled,
)
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.clusters import grow_tree
from anyway_jax.photos.model.heads import compile_heads
from anyway_jax.photos.model.questions import RECENT, has_settled
from anyway_jax.photos.model.scorer import Space
from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, require_outputs, writing
from anyway_jax.photos.pile import Pile, box_notes, labelled_photos, sorted_photos
from anyway_jax.photos.table import SortedPhoto


class Session:
    """Not for several threads at once.

    Args:
        path: The model file. It need not exist.
        encoder: What embedded the pile.
        pile: The photos to sort, or the first of them.
        sources: Folders and tables, of which what is new is added to the answers.
        boxes: What their photos are cropped to.
        reject_rate: Replaces the file's.
    """

    pile: Pile
    shown: Shown
    sorting: Sorting

    def __init__(
        self,
        path: Path,
        encoder: Encoder,
        pile: Pile,
        sources: Sources | None = None,
        boxes: Boxes | None = None,
        reject_rate: float | None = None,
    ) -> None:
        self.path, self._encoder, self.revision = path, encoder, 0
        self._refitter, self._saw_only_part = Refitter(), False
        compile_heads(pile.features.shape[1], ROOM)
        with changing(path):
            self._stamp, stored = self._read()
            album = stored.copy()
            if sources:
                sources.read_into(album, encoder, boxes or {}, stored.model)
            self._show(pile, stored, album, reject_rate)

    def state(self) -> dict[str, Any]:
        """The sorting, as the page receives it."""
        while self._notice_deletions():
            pass
        notes = self.sorting.album.notes
        moved = notes.get("moved", [])
        return as_json(self.sorting) | {
            "revision": self.revision,
            "waiting": self.pile.waiting,
            "recent": {"answers": len(moved), "moved": round(sum(moved))},
            "settled": has_settled(moved, self.shown.in_pile),
            "outputs": notes.get("outputs"),
        }

    def follow_files(self) -> None:
        """Takes up what another command has written to the model file, and deleted photos."""
        if not (self.path if self._stamp else self.path.absolute().parent).exists():
            raise InputError(
                f"{self.path.absolute()} has been moved or deleted, so nothing can be saved. "
                "Put it back, or start anyway-jax label again with its new place."
            )
        if stamp_of(self.path) != self._stamp:
            stamp, album = self._read()
            album.recognise(self.pile)
            self._photos = album.joined(album.photos, self.pile)
            self._adopt(stamp, Sorting(self.shown, album, self.sorting.gone))
        self._notice_deletions()

    def grow(self, pile: Pile) -> None:
        """Takes up a pile that begins with the present one."""
        if pile is not self.pile:
            with self._changing():
                stored = self.sorting.album
                self._show(pile, stored, stored.copy(photos=self._photos))
                if self._saw_only_part and not pile.waiting:
                    self._refitter = Refitter()
                    self._save(self._fitted(self.sorting.log, self.sorting.rate, anew=True))

    def change(self, actions: Sequence[Action]) -> dict[int, str]:
        """Applies the actions and saves them. Returns why each refused one was, by its position.

        An action whose id is in the log has been applied, so the page may safely send it again.
        """
        with self._changing():
            sorting, album = self.sorting, self.sorting.album.copy(photos=self._photos)
            log, refused = album.log, {}
            applied = {entry.id for entry in log.entries}
            for number, action in enumerate(actions):
                rate = _rate_after(log, self.sorting)
                if action.get("do") in ("check", "rate"):  # They record the sorting that they meet.
                    sorting = self._fitted(Log(log.entries), rate)
                try:
                    if str(action.get("id")) not in applied:
                        apply(log, action, sorting)
                except InputError as error:
                    refused[number] = str(error)
            if len(log.entries) > len(self.sorting.log.entries):
                album.recognise(self.pile, turned=False)
                self._save(self._fitted(log, _rate_after(log, self.sorting)))
        return refused

    def plan(self, outputs: Outputs) -> dict[str, Any]:
        """What `finish` would do."""
        outputs, rows = self._sorted(outputs)
        return outputs.plan(rows, self.pile.skipped).as_json()

    def finish(
        self,
        outputs: Outputs,
        shown: str | None = None,
        advance: Callable[[int, int], None] = lambda done, total: None,
    ) -> tuple[list[str], bool]:
        """Writes the sorting as the page shows it. See `Outputs.write`."""
        outputs, rows = self._sorted(outputs)
        return outputs.write(rows, {}, self.pile.skipped, shown=shown, advance=advance)

    def remember(self, form: Mapping[str, Any]) -> None:
        """Keeps the settings of the finish for the next time."""
        with self._changing():
            if self.sorting.album.notes.get("outputs") != form:
                album = self.sorting.album.copy()
                album.notes["outputs"] = dict(form)
                self._save(dataclasses.replace(self.sorting, album=album))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        self.follow_files()  # Before the lock, which would make a moved folder again.
        with changing(self.path):
            self.follow_files()
            yield

    def _show(self, pile: Pile, stored: Album, album: Album, rate: float | None = None) -> None:
        """Sorts the pile, and saves what the album has beyond the stored one."""
        album.add(pile)
        self._photos = album.photos  # The whole pile, of which the file keeps only a part.
        self.pile, self.shown = pile, _shown(pile, album)
        self._adopt(self._stamp, Sorting(self.shown, stored))
        rate = self.sorting.rate if rate is None else rate
        if len(album.log.entries) > len(stored.log.entries) or rate != self.sorting.rate:
            self._save(self._fitted(album.log, rate))

    def _sorted(self, outputs: Outputs) -> tuple[Outputs, list[SortedPhoto]]:
        self.follow_files()
        require_whole(self.shown)
        now, log = self.sorting, self.sorting.log
        if now.model is None or now.verdicts is None:
            raise InputError("No photo has a label yet. Name at least one class first.")
        groups, step = now.unknown_groups(), len(log.entries)
        rows = sorted_photos(now.model, log, self.pile, now.verdicts, groups, now.advice, step)
        rows = [rows[row] for row in np.argsort(self.pile.places)]
        return outputs.checked(self.pile.paths, self.path, log), rows

    def _read(self) -> tuple[str | None, Album]:
        stamp, album = stamp_of(self.path), read_album(self.path) or Album(encoder=self._encoder)
        if album.encoder != self._encoder:
            raise InputError(f"{self.path} now has another encoder. Start anyway-jax label again.")
        album.encoder = self._encoder
        album.set_rate(album.settings.reject_rate)  # From then on, it can tell any other threshold.
        return stamp, album

    def _fitted(self, log: Log, rate: float, *, anew: bool = False) -> Sorting:
        before = self.sorting
        album = before.album.copy(log=log)
        if album.model and not anew and log.labels() == before.log.labels():
            album.set_rate(rate)
        else:
            kept = {*album.photos.keys, *filter(log.has_answer, self._photos.keys)}
            album.photos = self._photos
            album.settings = dataclasses.replace(album.settings, reject_rate=rate)
            self._refitter.fit(album, kept)
            self._saw_only_part = self.pile.waiting > 0
        after = Sorting(self.shown, album, before.gone)
        album.notes |= _moved(before, after) | ({"boxes": True} if any(self.pile.boxes) else {})
        return after

    def _save(self, sorting: Sorting) -> None:
        with writing(MODEL, self.path):
            write_model(self.path, sorting.album)
        self._adopt(stamp_of(self.path), sorting)

    def _adopt(self, stamp: str | None, sorting: Sorting) -> None:
        self._stamp, self.sorting = stamp, sorting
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
            self._adopt(self._stamp, dataclasses.replace(now, gone=gone))
        return gone != now.gone


@explaining_paths()
def open_session(
    paths: Sequence[Path],
    model_path: Path,
    *,
    labelled: Sequence[Path] = (),
    encoder: str | None = None,
    tiles: int | None = None,
    reject_rate: float | None = None,
    boxes: Sequence[Path] = (),
) -> tuple[Session, Arrivals, list[str]]:
    """The session, the rest of its pile, and what the user should hear of its files."""
    require_outputs({MODEL: model_path}, labelled)
    SorterOptions(reject_rate=reject_rate or 0.0)
    found, crops = find_images(paths), read_boxes(boxes)
    require_images(found, paths, "Check the path.")
    sources, stored = Sources(labelled, paths), read_album(model_path)
    if stored is None:
        network = tiled(open_encoder(encoder or DEFAULT_ENCODER), 1 if tiles is None else tiles)
    elif stored.encoder is None:
        raise InputError(f"{model_path} was fitted on embeddings, so it cannot take photos.")
    else:
        network = reopen(stored.encoder, encoder, tiles)
    arrivals = Arrivals(network, found, crops)
    session = Session(model_path, network, arrivals.pile(), sources, crops, reject_rate)
    notes = sources.notes + box_notes(stored, found.images, crops if boxes else None)
    for same in sources.copies.conflicts:
        listed = " = ".join(f"{name} ({label})" for name, label in same)
        notes.append(f"One photo has conflicting labels, of which none counts: {listed}")
    skipped = describe_skipped(sources.skipped, sources.failures) + session.pile.skipped
    return session, arrivals, notes + [f"Skipped: {line}" for line in skipped]


def _rate_after(log: Log, before: Sorting) -> float:
    """An undo puts the earlier rate back, unless a command has set another since."""
    rate, moves = before.rate, {e.id: e.value for e in log.entries if e.kind == "rate"}
    for entry in log.entries[len(before.log.entries) :]:
        if entry.kind == "rate":
            rate = entry.value[1]
        elif entry.kind == "undo" and entry.of in moves and moves[entry.of][1] == rate:
            rate = moves[entry.of][0]
    return rate


def _moved(before: Sorting, after: Sorting) -> dict[str, Any]:
    """For each of the last answers to questions, the photos that it moved to another class.

    While classes are being found, answers help, so the count starts again. If that change of
    classes is taken back, the count goes on from where it was.
    """
    notes = before.album.notes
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


def _shown(pile: Pile, album: Album) -> Shown:
    in_pile = set(pile.keys)
    others = album.photos.take([r for r, key in enumerate(album.photos.keys) if key not in in_pile])
    examples = labelled_photos(dataclasses.replace(album, photos=others))
    rows = {path: row for own in examples.values() for path, row in own.items()}
    more = others.take(list(rows.values()))
    photos = dataclasses.replace(
        pile,
        paths=[*pile.paths, *rows],
        keys=pile.keys + more.keys,
        names=pile.names + more.names,
        features=np.concatenate([pile.features, more.features]),
        boxes=pile.boxes + [None] * len(rows),
    )
    return Shown(
        photos=photos, in_pile=len(pile.paths), tree=grow_tree(Space().place(photos.features))
    )
