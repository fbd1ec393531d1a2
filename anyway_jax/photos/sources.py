"""Reading folders and tables of labels into the log. Only what has changed in one counts again."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.datasets.names import some
from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.photos.corrections import CorrectionReader
from anyway_jax.photos.embedding.batches import embed_images
from anyway_jax.photos.embedding.boxes import Boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.folders import find_labelled
from anyway_jax.photos.label_table import LabelTable, read_label_table
from anyway_jax.photos.model.examples import Copies, Examples, of_images, without_copies
from anyway_jax.photos.model.log import EARLIER, EARLIER_PAGE, ON_PAGE, Log
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.model.versions import by_photo, recognise
from anyway_jax.photos.outputs.table import digest_without_notes, is_as_written, key_in, step_in
from anyway_jax.photos.spelling import meant_class

_FOLDER, _TABLE, _CORRECTIONS = "folder", "table", "corrections"
_MORE_THAN_CHANCE = 5  # Two tables that agree on fewer photos need not be copies of each other.


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Source:
    path: Path
    labelled: list[tuple[Path, str]]
    corrections: LabelTable | None = None

    @property
    def name(self) -> str:
        return str(self.path.resolve())

    @property
    def step(self) -> int:
        """The length of the log when `predict` wrote the table, or 0."""
        rows = self.corrections.rows if self.corrections else ()
        return max((step_in(row) for _, row in rows), default=0)

    @property
    def edition(self) -> str:
        """A table that `predict` has written again is a new source under the old name."""
        if self.corrections:
            return f"{_CORRECTIONS} {self.step}" if self.step else _CORRECTIONS
        return _FOLDER if self.path.is_dir() else _TABLE


class Sources:
    """Some folders and tables, listed at once so that a mistake does not wait for the embedding.

    Args:
        paths: Folders of class folders, tables of labels, and corrected prediction tables.
        but: Folders inside those that hold no labels.
        images: The folder that holds the tables' images.
        **columns: `path_column` and `label_column`.

    Attributes:
        unlabelled: The images of rows without a label.
        skipped: The files that are no labelled images, and why.
        failures: A message for each photo that could not be read.
        notes: What else the user should hear.
        copies: Files with the same bytes.
        new_classes: Those that corrections have started.
    """

    def __init__(
        self, paths: Sequence[Path], but: Sequence[Path], images: Path | None = None, **columns: Any
    ) -> None:
        self.unlabelled: list[Path] = []
        self.skipped: dict[Path, str] = {}
        self.failures: list[str] = []
        self.notes: list[str] = []
        self.copies = Copies(duplicates=[], conflicts=[])
        self.new_classes: list[str] = []
        self._images = images
        self._sources = [self._listed(path, but, columns) for path in paths]

    @property
    def labelled(self) -> list[tuple[Path, str]]:
        """The labels of the folders and tables, without the corrections."""
        return [row for source in self._sources for row in source.labelled]

    def read_into(
        self, log: Log, held: Examples, encoder: Encoder, boxes: Boxes, writer: PhotoModel | None
    ) -> Examples:
        """Adds to the log what is new in the sources, the corrections last.

        Args:
            log: The answers so far.
            held: Their photos.
            encoder: What embedded those.
            boxes: What to crop to.
            writer: The model that may have written the prediction tables.

        Returns:
            The photos that the sources name.
        """
        plain = [(s, self._embedded(s, encoder, boxes)) for s in self._sources if not s.corrections]
        if plain and not any(found.keys for _, found in plain):
            raise InputError(f"None of the labelled images could be read. {self.failures[0]}")
        self._read_together(log, held, encoder, plain)
        named = by_photo(log, [found for _, found in plain])
        reader = CorrectionReader(encoder, writer, self._images, log, held)
        for source in self._sources:
            if source.corrections:
                found = self._corrected(log, source, source.corrections, reader)
                self._read_together(log, by_photo(log, [held, named]), encoder, [(source, found)])
                named = by_photo(log, [named, found])
        return named

    def _listed(self, path: Path, but: Sequence[Path], columns: dict[str, Any]) -> _Source:
        if not visible(path).exists():
            raise InputError(f"There is no folder or file {path}. Check the path.")
        if path.is_dir():
            found, labels = find_labelled(path, but=but, **columns)
            self.skipped |= found.skipped
            self.notes += found.notes
            return _Source(path=path, labelled=list(zip(found.images, labels, strict=True)))
        table = read_label_table(path, images=self._images, **columns)
        self.notes += table.notes
        self.unlabelled += table.unlabelled
        if table.is_corrections:
            return _Source(path=path, labelled=[], corrections=table)
        if not table.labelled:
            raise InputError(f"{path} has no filled label cell. Fill in some, and save it.")
        return _Source(path=path, labelled=table.labelled)

    def _embedded(self, source: _Source, encoder: Encoder, boxes: Boxes) -> Examples:
        paths = [path for path, _ in source.labelled]
        embedded = embed_images(encoder, paths, boxes)
        self.failures += embedded.failures.values()
        return of_images(embedded, paths, [label for _, label in source.labelled])

    def _corrected(
        self, log: Log, source: _Source, table: LabelTable, reader: CorrectionReader
    ) -> Examples:
        found, failures, notes = reader.read(table)
        self.failures += failures
        self.notes += notes
        if failures and not found.keys:
            raise InputError(f"None of the corrected images could be read. {failures[0]}")
        was_cleared = log.texts.get((source.name, source.edition))
        if not found.keys and len(self._sources) == 1 and not was_cleared:
            raise InputError(
                f"{source.path} has no filled corrected cell, and no label that was typed over. "
                + " ".join([*notes, "Fill in some, and save it."])
            )
        return found

    def _read_together(
        self, log: Log, held: Examples, encoder: Encoder, read: list[tuple[_Source, Examples]]
    ) -> None:
        """None of these sources spoke after another, so where they disagree, none counts."""
        for _, found in read:
            recognise(log, held, found, encoder)
        keys = [log.photo(key) for _, found in read for key in found.keys]
        agreed, copies = without_copies(
            Examples(
                features=np.empty((len(keys), 0)),
                labels=[label for _, found in read for label in found.labels],
                keys=keys,
                names=[name for _, found in read for name in found.names],
            )
        )
        self.copies.duplicates.extend(copies.duplicates)
        self.copies.conflicts.extend(copies.conflicts)
        texts = agreed.answers()
        changes = []
        for source, found in read:
            photos = dict(zip(map(log.photo, found.keys), found.names, strict=True))
            disputed = [
                photo
                for photo in photos
                if photo not in texts and log.class_of(photo)
                if log.answers[photo].source == source.name
            ]
            log.add_labels(source.name, dict.fromkeys(disputed))
            own = {photo: texts[photo] for photo in photos if photo in texts}
            changes.append((source, own, _said_before(log, source, own, photos, held)))
        for change in changes:
            self._read(log, *change)

    def _read(
        self, log: Log, source: _Source, texts: dict[bytes, str], before: dict[bytes, str]
    ) -> None:
        meant = self._meant(log, source, texts)
        new = {photo: meant[text] for photo, text in texts.items() if before.get(photo) != text}
        stale = [p for p in texts if p not in new and log.label_of(p) != meant[texts[p]]]
        if len(new) < len(texts):
            self.notes.append(
                f"Of the {len(texts):,} labels in {source.path}, {len(new):,} are new."
                + f" For {len(stale):,} of the others, your later answer stands." * bool(stale)
            )
        replaced = {p: of for p in new if (of := log.class_of(p)) and log.names[of] != new[p]}
        if replaced:
            self.notes.append(f"Labels that {source.path} replaces: {len(replaced):,}.")
        log.add_labels(source.name, new)
        kept = set(map(log.class_of, log.answers))
        kept |= {log.now(entry.of) for entry in log.live if entry.source in ON_PAGE}
        for emptied in sorted(set(replaced.values()) - kept):  # Such as a misspelt class.
            log.add(source.name, "drop", of=emptied)

        recorded = log.texts.get((source.name, source.edition), {})
        gone = () if self.failures else recorded.keys() - texts.keys()
        if stay := sum(
            log.label_of(photo) == meant.get(recorded[photo], recorded[photo]) for photo in gone
        ):
            self.notes.append(
                f"Labels that {source.path} no longer has, and that stay: {stay:,}. "
                "--forget takes one back."
            )
        changes = {p: text for p, text in texts.items() if recorded.get(p) != text}
        if changes or gone:
            value = {"edition": source.edition, "texts": [*changes.values(), *(None for _ in gone)]}
            log.add(source.name, "read", [*changes, *sorted(gone)], value=value)

    def _meant(self, log: Log, source: _Source, texts: dict[bytes, str]) -> dict[str, Any]:
        """The class that each text means. Spreadsheets capitalise "cat" and shorten "007"."""
        names = {str(name): now for name, now in log.former_names(source.step).items()}
        names |= {str(name): name for name in log.names.values()}
        meant = {}
        for text in dict.fromkeys(texts.values()):
            meant[text] = names.get(meant_class(text, names) if source.corrections else text, text)
            if source.corrections and str(meant[text]) != text:
                self.notes.append(f"The correction {text} was read as the class {meant[text]}.")
        if source.corrections and names:
            new = [name for name in meant.values() if not log.class_named(name)]
            self.new_classes += new
            self.notes += [f"New classes among the corrections: {some(new)}."] * bool(new)
        return meant


def spent_tables(log: Log, path: Path | None) -> frozenset[bytes]:
    """The digest of this prediction table, if the log has all that the user has typed into it."""
    if not path or not os.path.isfile(path) or is_as_written(path):  # noqa: PTH113
        return frozenset()
    if not (digest := digest_without_notes(path)):
        return frozenset()
    table = read_label_table(path)
    edition = _Source(path=path, labelled=[], corrections=table).edition
    read = {said for (_, of), texts in log.texts.items() if of == edition for said in texts.items()}
    read |= log.labels().items()
    typed = {(log.photo(key_in(row)), row.label) for _, row in table.rows if row.label}
    return frozenset([digest] if typed and typed <= read else [])


def _said_before(
    log: Log, source: _Source, texts: dict[bytes, str], files: dict[bytes, str], held: Examples
) -> dict[bytes, str]:
    """What the source said when it was last read, even if it had another name then."""
    if (source.name, source.edition) in log.texts:
        return log.texts[source.name, source.edition]
    before: dict[bytes, str] = {}
    for (name, edition), said in log.texts.items():
        repeated = said.items() & texts.items()
        is_rare = edition == _FOLDER or len(repeated) >= _MORE_THAN_CHANCE
        is_copy = 2 * len(repeated) > len(said) and (is_rare or not Path(name).exists())
        if source.step:
            is_copy = edition == source.edition
        if is_copy and edition.split()[0] == source.edition.split()[0]:
            before.update(repeated)
    return before | _known_to_earlier(log, source, texts, files, held)


def _known_to_earlier(
    log: Log, source: _Source, texts: dict[bytes, str], files: dict[bytes, str], held: Examples
) -> dict[bytes, str]:
    """What a model from before the log has most likely read already, or has overruled."""
    known = (EARLIER, EARLIER_PAGE) if source.edition == _FOLDER else (EARLIER_PAGE,)
    texts = {p: y for p, y in texts.items() if p in log.answers and log.answers[p].source in known}
    if source.corrections:  # A photo that had no label in the table has got its label since.
        rows = (row for _, row in source.corrections.rows)
        had_none = {key_in(row) for row in rows if row.cells.get("answered", "").lower() == "false"}
        return {p: y for p, y in texts.items() if p in had_none and log.class_of(p)}
    # It names the file that it learned from. Had the user moved that, it would be gone.
    learned = {log.photo(key): Path(name) for key, name in zip(held.keys, held.names, strict=True)}
    is_first = not any(edition in (_FOLDER, _TABLE) for _, edition in log.texts)
    return {
        photo: text
        for photo, text in texts.items()
        if photo in learned
        if learned[photo].resolve() == Path(files[photo]).resolve()
        or (is_first and log.class_of(photo) and learned[photo].exists())
    }
