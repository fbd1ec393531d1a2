"""A photo and its companions, which get one folder and one stem, and reading a pile as such."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from anyway_jax.photos.filing import digests
from anyway_jax.photos.filing.companions import Companions, folded
from anyway_jax.photos.filing.keywords import NotXmpError, Sidecars
from anyway_jax.photos.filing.plan import Plan, Step
from anyway_jax.photos.filing.record import Entry, Kind
from anyway_jax.photos.table import SortedPhoto
from anyway_jax.progress import progress


@dataclasses.dataclass(frozen=True, kw_only=True)
class Item:
    """One file of a set.

    Attributes:
        path: Where it is read from.
        called: The stem of its photo, and its own name beside that photo.
        digest: Of the content that it should have.
        content: That content, if the file does not have it now.
        source: The file of the pile that it is from, or "" if that is not known.
        kind: `link` if a link to the source would do, and `carried` for the user's own work.
        blank: Whether it is a sidecar with nothing that we could not write again.
    """

    path: Path
    called: tuple[str, str]
    digest: str
    content: bytes | None = None
    source: str
    kind: Kind
    blank: bool = False

    def name(self, stem: str, tail: str) -> str:
        """Its name beside a photo of this stem."""
        own_stem, name = self.called
        spelt = name[len(own_stem) :]
        return name if stem == own_stem else stem + (spelt if spelt.lower() == tail else tail)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Home:
    """A set that is in the sorted folders already.

    Attributes:
        photo: Where its photo is, or was.
        files: It and its companions, by tail.
        ours: The tails of the files that we wrote and may take away.
        items: What those of the files that go on to the right folder should hold.
        fixed: Whether it is in the right folder with a file of the user's, and so keeps its name.
    """

    photo: Path
    files: dict[str, Path]
    ours: set[str]
    items: dict[str, Item]
    fixed: bool


@dataclasses.dataclass(kw_only=True, eq=False)
class Bundle:
    """A set as it should be. The first item is the photo.

    Attributes:
        folder: Where it belongs.
        items: By tail.
        sidecars: What gives its sidecars their keyword.
        homes: Where it is now.
        passed_over: Files of the pile, each with the user's own version that takes its place.
    """

    folder: Path
    items: dict[str, Item]
    sidecars: Sidecars
    homes: list[Home] = dataclasses.field(default_factory=list)
    passed_over: list[tuple[Path, Path]] = dataclasses.field(default_factory=list)

    @property
    def tail(self) -> str:
        """The photo's."""
        return next(iter(self.items))

    @property
    def photo(self) -> Item:
        return self.items[self.tail]

    def take_duplicate(self, other: "Bundle") -> bool:
        """Joins the same photo from elsewhere in the pile, unless a companion of theirs differs."""
        common = self.items.keys() & other.items.keys()
        if agree := all(self.items[tail].digest == other.items[tail].digest for tail in common):
            self.items |= {tail: item for tail, item in other.items.items() if tail not in common}
        return agree

    def take_home(self, home: Home, *, link: bool) -> bool:
        """Joins a set in the sorted folders, unless that would drop one of two different files."""
        if folded(home.photo.suffix) != self.tail or (
            home.fixed and any(other.fixed for other in self.homes)
        ):
            return False
        items, passed_over = dict(self.items), []
        for tail, old in home.items.items():
            new = items.setdefault(tail, old)
            if old.digest == new.digest:
                items[tail] = _either(old, new, link) if tail in home.ours else new
            elif old.kind == "carried":
                if new.kind == "carried":
                    return False
                items[tail] = old
                passed_over.append((new.path, old.path))
            elif new.blank and not old.blank:
                items[tail] = old
            elif not (tail == self.tail or old.blank or _is_update(old, new, tail)):
                return False
        self.items = items
        self.homes.append(home)
        self.passed_over += passed_over
        return True


def _either(old: Item, new: Item, link: bool) -> Item:
    """A copy gives way to a link only to its own source: another may be a card, soon erased."""
    if old.kind == "link" or new.kind == "carried" or (link and old.source == new.source):
        return new
    source = new.source if old.source and not link else old.source
    return dataclasses.replace(old, called=new.called, source=source)


def _is_update(old: Item, new: Item, tail: str) -> bool:
    return old.source == new.source or (not old.source and tail.endswith(".xmp"))


def gather(plan: Plan, photos: Sequence[tuple[SortedPhoto, Path]]) -> Iterator[Bundle]:
    """A bundle for each photo and its folder. Adds the sidecars and the problems to the plan."""
    companions, reader = Companions(), _Reader(plan)
    with progress("Planning", len(photos)) as advance:
        for photo, folder in photos:
            files = companions.of(photo.path)
            try:
                if digests.of_file(photo.path) != photo.key.hex():  # It may be another photo.
                    raise OSError(0, "The photo has changed. Start the command again")
            except FileNotFoundError:
                gone = dict.fromkeys(files.values(), "its photo is gone")
                gone[photo.path] = "it is gone from the pile"
                plan.left_out += [f"{path}: {why}" for path, why in gone.items()]
            except OSError as error:
                plan.problems += [f"{path}: {error.strerror}." for path in files.values()]
            else:
                sidecars = Sidecars(photo, files, add=plan.sidecars is not None)
                items = {
                    tail: item
                    for tail, path in (files | sidecars.targets).items()
                    if (item := reader.item(photo, sidecars, tail, path))
                }
                yield Bundle(folder=folder, items=items, sidecars=sidecars)
            advance()


class _Reader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sidecars: dict[Path, bytes] = {}  # Photos may share one, and the first has the say.

    def item(self, photo: SortedPhoto, sidecars: Sidecars, tail: str, path: Path) -> Item | None:
        content, in_pile = None, True
        try:
            if tail.endswith(".xmp"):
                content, in_pile = self._sidecar(photo, sidecars, tail, path)
            elif not self._plan.files and path != photo.path:
                return None
            digest = digests.of_file(path) if content is None else digests.of_bytes(content)
        except OSError as error:
            self._plan.problems.append(f"{error.filename or path}: {error.strerror}.")
            return None
        except NotXmpError:
            return None
        return Item(
            path=path,
            called=(photo.path.stem, path.name),
            digest=digest,
            content=None if in_pile and digest == digests.at(path) else content,
            source=str(path.resolve()),
            kind="link" if in_pile else "copy",
            blank=content is not None and content == sidecars.tagged(tail, b""),
        )

    def _sidecar(
        self, photo: SortedPhoto, sidecars: Sidecars, tail: str, path: Path
    ) -> tuple[bytes, bool]:
        """What it should hold for this photo, and whether the pile's file will hold that."""
        start, part = sidecars.start(tail), self._plan.sidecars
        old = start.read_bytes() if start else b""
        try:
            new = sidecars.tagged(tail, old)
        except NotXmpError as error:
            self._plan.problems.append(f"{start} is no XMP file, and is left as it is: {error}.")
            if start != path:
                raise
            return old, True
        if part and tail in sidecars.targets and path not in self._sidecars:
            self._sidecars[path] = new
            if start == path and new == old:
                part.right += 1
            else:
                step = Step(
                    action="write",
                    line=f"{path}: {photo.label if photo.known else 'our keyword is taken back'}",
                    path=path,
                    replaces=digests.of_bytes(old) if start == path else None,
                    entry=Entry("copy", digests.of_bytes(new), ""),
                    origin=path if start == path else None,
                    content=new,
                )
                part.steps.append(step)
        return new, new == self._sidecars.get(path, old)
