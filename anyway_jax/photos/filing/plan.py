"""A sorting's steps as the user is shown them, and carrying them out safely under a kill."""

import collections
import contextlib
import dataclasses
import errno
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.errors import WriteError
from anyway_jax.photos.filing import digests
from anyway_jax.photos.filing.companions import Companions
from anyway_jax.photos.filing.record import NAME, Entry, Record, scratch_of

_CHANGED = "It changed while the files were being sorted"

_ACTIONS = {
    "copy": ("To copy", "copied"),
    "link": ("To link", "linked"),
    "move": ("To move", "moved"),
    "update": ("To update", "updated"),
    "remove": ("To remove", "removed"),
    "set aside": ("To set aside", "set aside"),
    "write": ("Keywords to write", "written"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """One file to write or to remove.

    Attributes:
        action: What the user is told, such as "copy"; "" for the second half of a move.
        line: How the user is told.
        path: The file.
        replaces: What must be there, as `state_of` gives it.
        entry: What will be there, or None if the file is removed.
        origin: The file that is copied or linked to.
        content: What is written in place of the origin's bytes.
        needs: Other files, and the digest that each must have by then.
    """

    action: str
    line: str
    path: Path
    replaces: str | None = None
    entry: Entry | None = None
    origin: Path | None = None
    content: bytes | None = None
    needs: tuple[tuple[Path, str], ...] = ()


@dataclasses.dataclass(kw_only=True)
class Part:
    """The steps in one place.

    Attributes:
        title: The place, such as "Files in sorted".
        action: The usual one there, which is counted even if no step has it.
        steps: In order.
        right: The files that need no step.
    """

    title: str
    action: str
    steps: list[Step] = dataclasses.field(default_factory=list)
    right: int = 0

    def summary(self, done: Sequence[Step] | None = None) -> str:
        """Of the steps ahead, or of those that were done."""
        counts = collections.Counter(step.action for step in (self.steps if done is None else done))
        words = {
            action: f"{counts[action]:,} {f'to {action}' if done is None else past}"
            for action, (_, past) in _ACTIONS.items()
            if counts[action] or action == self.action
        }
        first = [words.pop(self.action), f"{self.right:,} already right"]
        return f"{self.title}: {', '.join([*first, *words.values()])}."


@dataclasses.dataclass(kw_only=True)
class Plan:
    """Every file of the pile is in a step, is already right, or has a line that says why not.

    Attributes:
        documents: The table and the contact sheet.
        sidecars: What is written beside the photos.
        files: What happens in the sorted folders.
        folders: How many of the pile's photos each of those gets.
        staying: Files there that are not as the sorting would have them, and why.
        skipped: Files of the pile that are no photos, or could not be read as such.
        left_out: Its other files that go nowhere, and why.
        problems: Files that cannot be read or written.
    """

    documents: list[Path] = dataclasses.field(default_factory=list)
    sidecars: Part | None = None
    files: Part | None = None
    folders: dict[str, int] = dataclasses.field(default_factory=dict)
    staying: list[str] = dataclasses.field(default_factory=list)
    skipped: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.sidecars, self.files) if part]

    def as_json(self) -> dict[str, Any]:
        """For the page. Two plans have the same `id` if they show the same."""
        titles = {action: title for action, (title, _) in _ACTIONS.items()}
        shown = {
            "summary": [f"To write: {path}." for path in self.documents]
            + [part.summary() for part in self.parts],
            "folders": self.folders,
            "sections": self._sections(titles, self.skipped, "Cannot be written"),
        }
        return {"id": digests.of_bytes(json.dumps(shown).encode()), **shown}

    def lines(self) -> list[str]:
        """For a terminal."""
        shown = self.as_json()
        return [*_listing(shown["sections"]), *shown["summary"], "Nothing was written."]

    def notes(self) -> list[str]:
        """What is still worth reading once the plan is carried out."""
        return list(_listing(self._sections({"set aside": "Set aside"}, [], "Not written")))

    def _sections(
        self, titles: dict[str, str], skipped: list[str], failed: str
    ) -> list[dict[str, Any]]:
        steps = [step for part in self.parts for step in part.steps]
        sections = {t: [s.line for s in steps if s.action == one] for one, t in titles.items()}
        sections |= {"Staying": self.staying, "Left out": skipped + self.left_out}
        sections |= {failed: self.problems}
        return [{"title": title, "lines": lines} for title, lines in sections.items() if lines]


def _listing(sections: list[dict[str, Any]]) -> Iterator[str]:
    for section in sections:
        yield f"{section['title']} ({len(section['lines']):,}):"
        yield from (*(f"  {line}" for line in section["lines"]), "")


def state_of(path: Path) -> str | None:
    """A file's digest, where a link leads, or None if nothing has that name."""
    if not os.path.lexists(path):
        return None
    return f"link to {path.readlink()}" if path.is_symlink() else digests.at(path) or "unreadable"


class Worker:
    """One file's trouble stops no other, unless the disk is full.

    Attributes:
        problems: A line for each step that failed.
    """

    def __init__(self, advance: Callable[[], None]) -> None:
        self.problems: list[str] = []
        self._advance = advance

    def write_sidecars(self, folders: Iterable[Path], steps: Sequence[Step]) -> list[Step]:
        """Returns the steps done. The pile has no record: what a kill undid is planned again."""
        done = []
        for folder in folders:
            _remove(folder.glob(".anyway-jax-*.new"))
        for step in steps:
            path = step.path.resolve()
            scratch = scratch_of(path).with_suffix(".new")
            with self._attempt(step), contextlib.ExitStack() as stack:
                stack.callback(_remove, [scratch])
                _carry_out(dataclasses.replace(step, path=path), scratch)
                done.append(step)
            self._advance()
        return done

    def fill_folders(self, record: Record, steps: Sequence[Step]) -> list[Step]:
        """Records the intent, acts, and records what came of it. Returns the steps done."""
        root, done = record.root, []
        names = {record.name(step.path): step for step in steps}
        _sweep(record)
        record.pending = {name: step.entry for name, step in names.items()}
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        record.folders |= {one.as_posix() for one in folders if not os.path.lexists(root / one)}
        record.save()
        try:
            for name, step in names.items():
                del record.pending[name]
                with self._attempt(step):
                    _prepare(step)
                    record.pending[name] = step.entry
            record.started = True
            record.save()
            for name, step in names.items():
                if name in record.pending:
                    with self._attempt(step):
                        _carry_out(step, scratch_of(step.path))
                        done.append(step)
                self._advance()
        finally:
            record.settle()
            _sweep(record)
            _tidy(record)
            record.save()
        return done

    @contextlib.contextmanager
    def _attempt(self, step: Step) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise WriteError(error.errno, error.strerror, str(step.path)) from error
            exists = isinstance(error, FileExistsError)
            reason = "A file has the name of its folder" if exists else error.strerror
            self.problems.append(f"{step.line}: {reason}.")


def _prepare(step: Step) -> None:
    if step.entry is None:
        return
    step.path.parent.mkdir(parents=True, exist_ok=True)
    if step.entry.kind == "link":
        scratch_of(step.path).symlink_to(step.entry.source)
    else:
        scratch_of(step.path).touch()


def _carry_out(step: Step, scratch: Path) -> None:
    for other, digest in step.needs:
        if digests.at(other) != digest or _is_held_by(step.path, other):
            raise OSError(0, f"It depends on {other}, which is not as it should be")
    copy = step.entry if step.entry and step.entry.kind != "link" else None
    if copy:
        _fill(scratch, step, copy.digest)
    digests.forget(step.path)
    if state_of(step.path) != step.replaces:
        raise OSError(0, _CHANGED)
    if step.entry is None:
        step.path.replace(scratch)
    else:
        scratch.replace(step.path)
    if copy:
        digests.remember(step.path, copy.digest)


def _fill(scratch: Path, step: Step, digest: str) -> None:
    try:
        if step.content is not None:
            scratch.write_bytes(step.content)
        elif step.origin:
            shutil.copyfile(step.origin, scratch)
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if digests.of_file(scratch) != digest:
            raise OSError(0, _CHANGED)
    except OSError:
        with contextlib.suppress(OSError):
            os.truncate(scratch, 0)  # On a full disk, this leaves room for the record.
        raise
    finally:
        digests.forget(scratch)
    if step.origin:
        with contextlib.suppress(OSError):  # Some network drives keep no modes or times.
            (shutil.copystat if step.content is None else shutil.copymode)(step.origin, scratch)


def _is_held_by(path: Path, other: Path) -> bool:
    """Whether `other` is only a link to this file, or another spelling of its name."""
    if path.is_symlink() or not path.exists():
        return False
    return path.resolve() == other.resolve() or (path.samefile(other) and path.stat().st_nlink < 2)


def _sweep(record: Record) -> None:
    """The record must hold what the scratch files show, before they go."""
    if record.pending:
        record.save()
    _remove(scratch_of(record.root / name) for name in record.pending)
    _remove(record.root.glob(f".{NAME}.*.tmp"))
    record.pending = {}


def _remove(scratches: Iterable[Path]) -> None:
    for scratch in scratches:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _tidy(record: Record) -> None:
    """Removes our empty folders. A deleted photo stays listed while its companions are there."""
    root, companions = record.root, Companions()
    for folder in sorted(record.folders, reverse=True):
        with contextlib.suppress(OSError):
            (root / folder).rmdir()
    record.folders = {folder for folder in record.folders if os.path.lexists(root / folder)}
    there = {root / name for name in record.files if os.path.lexists(root / name)}
    record.files = {
        name: entry
        for name, entry in record.files.items()
        if root / name in there
        or (is_image_name(name) and there.intersection(companions.of(root / name).values()))
    }
