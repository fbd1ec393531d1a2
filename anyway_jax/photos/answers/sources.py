"""Reading folders and tables of labels into the log, where a photo's latest answer counts.

- Only what has changed in a source counts again, so later answers stand.
- A source that was moved or copied is known by what it holds. A copy of a table of fewer than five
  labels counts anew.
- A photo that has left a source, or a cell that was emptied, keeps its label.
- A `label` cell that was typed over, and then typed back, gives the original as the label.
- A class's old name means the class as it is now called, in a folder and in a prediction table from
  before the rename or merge.
- Within one command, corrections come after folders and tables of labels.
"""

import collections
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from anyway_jax.datasets.names import composed, some
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album, Copies
from anyway_jax.photos.answers.corrections import CorrectionReader, meant_class
from anyway_jax.photos.answers.earlier import labels_read, overruled_corrections, upgraded_table
from anyway_jax.photos.answers.folders import find_labelled
from anyway_jax.photos.answers.log import ON_PAGE, Log
from anyway_jax.photos.embedding.boxes import Boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.embedding.images import Photos, embed_images
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.table import (
    LabelTable,
    digest_without_notes,
    is_as_written,
    key_in,
    read_label_table,
    step_in,
)
from anyway_jax.storage import visible

_FOLDER, _TABLE, _CORRECTIONS = "folder", "table", "corrections"
_TYPED_OVER = "typed over"  # The log's entry for the photos whose label cell was changed.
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

    def recorded(self, log: Log) -> dict[bytes, str]:
        """What it said of each photo when it was last read under this name."""
        return log.texts.get((self.name, self.edition), {})

    def log_typed_over(self, log: Log) -> None:
        """Logs the photos whose label cell was changed, since changing it back will not show."""
        rows = self.corrections.rows if self.corrections else ()
        over = (key_in(row) for _, row in rows if row.label and not row.cells.get("corrected"))
        if new := set(map(log.photo, filter(None, over))) - self.typed_over(log):
            log.add(self.name, _TYPED_OVER, sorted(new), value=self.edition)

    def typed_over(self, log: Log) -> set[bytes]:
        """The photos whose label cell had been changed at an earlier reading."""
        entries = (e for e in log.live if e.kind == _TYPED_OVER and e.value == self.edition)
        return {p for e in entries if self.step or e.source == self.name for p in e.photos}

    def with_typed_back(self, log: Log, table: LabelTable) -> LabelTable:
        """Such a cell is the user's word, even when it holds the original label again."""
        over, rows = self.typed_over(log), []
        for path, row in table.rows:
            is_back = not row.label and log.photo(key_in(row)) in over
            label = composed(row.cells.get("label", "")) if is_back else row.label
            rows.append((path, row._replace(label=label)))
        return dataclasses.replace(table, rows=rows)


class _Reading(NamedTuple):
    """The photos of a source that could be read, and the label that it gives each."""

    source: _Source
    photos: Photos
    labels: list[str]

    def files(self, log: Log) -> Iterator[tuple[bytes, str, str]]:
        """The photo, name and label of each."""
        return zip(map(log.photo, self.photos.keys), self.photos.names, self.labels, strict=True)

    def unreadable(self, log: Log) -> set[bytes]:
        """The photos that are missed, but may be in one of the source's files that failed."""
        listed = (self.source.corrections or self.source).labelled
        failed = collections.Counter(y for _, y in listed) - collections.Counter(self.labels)
        missed = {photo for photo, text in self.source.recorded(log).items() if text in failed}
        return missed - set(map(log.photo, self.photos.keys))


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
        self.copies = Copies()
        self.new_classes: list[str] = []
        self._images = images
        self._sources = [self._listed(path, but, columns) for path in paths]

    @property
    def labelled(self) -> list[tuple[Path, str]]:
        """The labels of the folders and tables, without the corrections."""
        return [row for source in self._sources for row in source.labelled]

    def read_into(
        self, album: Album, encoder: Encoder, boxes: Boxes, writer: PhotoModel | None
    ) -> Photos:
        """Adds the sources' photos to the album, and what is new to its log, the corrections last.

        Args:
            album: The answers so far.
            encoder: What embeds its photos.
            boxes: What to crop to.
            writer: The model that may have written the prediction tables.

        Returns:
            The photos that the sources name.
        """
        held, reader = album.photos, CorrectionReader(album, encoder, self._images)
        read = [self._embedded(s, encoder, boxes) for s in self._sources if not s.corrections]
        if read and not any(one.photos.keys for one in read):
            raise InputError(f"None of the labelled images could be read. {self.failures[0]}")
        self._read_together(album, read)
        for source in self._sources:
            if source.corrections:
                table = source.with_typed_back(album.log, source.corrections)
                upgraded = upgraded_table(table, writer, held, reader)
                read.append(self._corrected(album.log, source, reader, *upgraded))
                self._read_together(album, read[-1:])
        return album.joined(*(one.photos for one in read))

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

    def _embedded(self, source: _Source, encoder: Encoder, boxes: Boxes) -> _Reading:
        found = embed_images(encoder, [path for path, _ in source.labelled], boxes)
        self.failures += found.failures.values()
        return _Reading(source, found, [source.labelled[row][1] for row in found.rows])

    def _corrected(
        self,
        log: Log,
        source: _Source,
        reader: CorrectionReader,
        table: LabelTable,
        lost: list[str],
        notes: list[str],
    ) -> _Reading:
        found, labels, failures = reader.read(table)
        failures = lost + failures
        self.failures += failures
        self.notes += notes
        if failures and not found.keys:
            raise InputError(f"None of the corrected images could be read. {failures[0]}")
        if not found.keys:
            empty = f"{source.path} has no filled corrected cell, and no label that was typed over."
            if len(self._sources) == 1 and all(name != source.name for name, _ in log.texts):
                raise InputError(" ".join([empty, *notes, "Fill in some, and save it."]))
            self.notes.append(empty)
        source.log_typed_over(log)
        return _Reading(source, found, labels)

    def _read_together(self, album: Album, read: list[_Reading]) -> None:
        """None of these sources spoke after another, so where they disagree, none counts."""
        log, changes = album.log, []
        for one in read:
            album.recognise(one.photos)
        texts = self.copies.agreed(file for one in read for file in one.files(log))
        for one in read:
            source, files = one.source, {photo: name for photo, name, _ in one.files(log)}
            disputed = [
                photo
                for photo in files
                if photo not in texts and log.class_of(photo)
                if log.answers[photo].source == source.name
            ]
            log.add_labels(source.name, dict.fromkeys(disputed))
            own = {photo: texts[photo] for photo in files if photo in texts}
            before = self._said_before(album, source, own, files)
            changes.append((source, own, before, one.unreadable(log)))
        for change in changes:
            self._read(log, *change)
        album.photos = album.joined(album.photos, *(one.photos for one in read))

    def _said_before(
        self, album: Album, source: _Source, texts: dict[bytes, str], files: dict[bytes, str]
    ) -> dict[bytes, str]:
        """What the source said when it was last read, even if it had another name then."""
        if (source.name, source.edition) in album.log.texts:
            return source.recorded(album.log)
        before = _said_by_copies(album.log, source, texts)
        if source.corrections:
            read = overruled_corrections(album.log, source.corrections)
        else:
            read, warnings = labels_read(album, source.path, texts, files, is_new=not before)
            self.notes += warnings
        return before | {photo: text for photo, text in texts.items() if photo in read}

    def _read(
        self,
        log: Log,
        source: _Source,
        texts: dict[bytes, str],
        before: dict[bytes, str],
        unreadable: set[bytes],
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

        recorded = source.recorded(log)
        gone = recorded.keys() - texts.keys() - unreadable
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
    source = _Source(path=path, labelled=[], corrections=table)
    table, edition = source.with_typed_back(log, table), source.edition
    read = {said for (_, of), texts in log.texts.items() if of == edition for said in texts.items()}
    read |= log.labels().items()
    typed = {(log.photo(key_in(row)), row.label) for _, row in table.rows if row.label}
    return frozenset([digest] if typed and typed <= read else [])


def _said_by_copies(log: Log, source: _Source, texts: dict[bytes, str]) -> dict[bytes, str]:
    """What has been read of the source under other names."""
    before: dict[bytes, str] = {}
    for (name, edition), said in log.texts.items():
        repeated = said.items() & texts.items()
        is_rare = edition == _FOLDER or len(repeated) >= _MORE_THAN_CHANCE
        is_copy = 2 * len(repeated) > len(said) and (is_rare or not Path(name).exists())
        if source.step:
            is_copy = edition == source.edition
        if is_copy and edition.split()[0] == source.edition.split()[0]:
            before.update(repeated)
    return before
