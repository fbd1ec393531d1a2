"""The record in a sorted folder, which tells the files that we wrote from the user's.

Without it, all files count as the user's. A file with the name and bytes of a copy counts as that.
"""

import dataclasses
import functools
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from anyway_jax import migrations, storage
from anyway_jax.errors import InputError
from anyway_jax.photos.filing import digests
from anyway_jax.storage import read_json

NAME = ".anyway-jax-sorted.json"
FORMAT = 2

Kind = Literal["copy", "link", "carried", "found"]


@dataclasses.dataclass(frozen=True)
class Entry:
    """A file in the sorted folders.

    Attributes:
        kind: A `copy` of a file of the pile or a `link` to one; a copy of the user's own work,
            `carried` along from another folder; or the user's own photo, `found` in its place.
        digest: Of its content then.
        source: The file of the pile, or "" if that is not known.
        moved_from: The folder that the user has moved this photo out of, if any.
    """

    kind: Kind
    digest: str
    source: str
    moved_from: str = ""


def scratch_of(path: Path) -> Path:
    """Where a file lies before it arrives, or after it has left. Its length is always the same."""
    return path.with_name(f".anyway-jax-{digests.of_bytes(os.fsencode(path.name))[:16]}.tmp")


@dataclasses.dataclass
class Record:
    """Names are relative to the root, with slashes.

    Attributes:
        root: The folder that holds the classes' folders.
        files: What was put there.
        folders: Those that we made.
        pending: What a run is about to put there, or with None to remove.
        started: Whether every pending file has its scratch file. From then on one rename does each
            step, so the scratch files show exactly which steps a killed run has done.
        upgraded_from: When it was written, if that was in format 1.
    """

    root: Path
    files: dict[str, Entry] = dataclasses.field(default_factory=dict)
    folders: set[str] = dataclasses.field(default_factory=set)
    pending: dict[str, Entry | None] = dataclasses.field(default_factory=dict)
    started: bool = False
    upgraded_from: float = 0.0

    def name(self, path: Path) -> str:
        """Of a file below the root."""
        return path.relative_to(self.root).as_posix()

    def settle(self) -> None:
        """Enters the pending steps that were done."""
        for name, entry in self.pending.items() if self.started else ():
            waits = os.path.lexists(scratch_of(self.root / name))
            if entry and not waits:
                self.files[name] = entry
            elif waits and not entry:
                self.files.pop(name, None)
        self.started = False

    def wrote(self, name: str) -> bool:
        """Whether this file is one that we wrote, and has not been changed since."""
        entry, path = self.files.get(name), self.root / name
        if entry is None or entry.kind == "found":
            return False
        if os.path.islink(path):  # noqa: PTH114
            return not entry.source or (entry.kind, entry.source) == ("link", str(path.readlink()))
        if entry.kind == "link" or (digest := digests.at(path)) is None:
            return False
        if entry.digest.startswith("crc32:"):
            return entry.digest == f"crc32:{zlib.crc32(path.read_bytes())}"
        return entry.digest in ("", digest)

    def save(self) -> None:
        """Replaces the file."""
        paths = [str((self.root / name).absolute()) for name in self.files]
        paths += [entry.source for entry in self.files.values()]
        document = {
            "format": FORMAT,
            "files": self.files,
            "folders": sorted(self.folders),
            "pending": self.pending,
            "started": self.started,
            "digests": {path: digests.known[path] for path in paths if path in digests.known},
        }
        storage.write_text(self.root / NAME, json.dumps(document, default=vars))


def read_record(root: Path) -> Record:
    """The folder's record, which may be empty, with what a killed run had done."""
    path = root / NAME
    if not os.path.lexists(path):
        return Record(root)
    document = read_json(path, FORMAT, required="files")
    try:
        record = _parsed(
            root, migrations.sorted_record(document) if document["format"] < 2 else document
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged. Delete it; the folders' files then all stay, as your own."
        ) from None
    record.upgraded_from = path.stat().st_mtime if document["format"] < 2 else 0.0
    record.settle()
    return record


def _parsed(root: Path, document: dict[str, Any]) -> Record:
    files = {name: Entry(**entry) for name, entry in document["files"].items()}
    pending = {name: entry and Entry(**entry) for name, entry in document["pending"].items()}
    names = [*files, *pending, *document["folders"]]
    values = [value for entry in files.values() for value in vars(entry).values()]
    outside = any({"", ".", ".."} & set(name.split("/")) or "\0" in name for name in names)
    if outside or not all(isinstance(value, str) for value in values):
        raise ValueError
    for path, (status, digest) in document["digests"].items():
        digests.known.setdefault(path, (status, digest))
    return Record(root, files, set(document["folders"]), pending, bool(document["started"]))


def copies_among(files: Iterable[Path], searched: Path) -> set[Path]:
    """Our unchanged copies and links, in sorted folders below the folder that was searched."""
    return {
        file
        for file, record, name in _recorded(files)
        if not searched.resolve().is_relative_to(record.root) and record.wrote(name)
    }


def placed_among(files: Iterable[Path]) -> set[Path]:
    """The files whose folder a sorting chose, and not the user, even if they were edited since."""
    return {file for file, record, name in _recorded(files) if record.files[name].kind != "found"}


def _recorded(files: Iterable[Path]) -> Iterator[tuple[Path, Record, str]]:
    read = functools.cache(read_record)

    @functools.cache
    def records(folder: Path) -> list[tuple[Record, Path]]:
        """A file lies in a class's folder, which may be a link, or one further down."""
        roots = [(root.resolve(), folder.relative_to(root)) for root in folder.parents[:2]]
        real = folder.resolve()
        roots += [(root, real.relative_to(root)) for root in real.parents[:2]]
        return [(read(root), inner) for root, inner in dict.fromkeys(roots)]

    for file in files:
        for record, inner in records(file.absolute().parent):
            if (name := (inner / file.name).as_posix()) in record.files:
                yield file, record, name
