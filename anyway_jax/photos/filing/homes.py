"""Finding where the pile's photos already are in the sorted folders, even if moved by hand."""

import collections
import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from anyway_jax.datasets.decoding import is_image_name, open_image
from anyway_jax.errors import InputError
from anyway_jax.photos.filing import digests
from anyway_jax.photos.filing.bundles import Bundle, Home, Item
from anyway_jax.photos.filing.companions import Companions, folded
from anyway_jax.photos.filing.earlier import upgrade_record
from anyway_jax.photos.filing.keywords import NotXmpError
from anyway_jax.photos.filing.naming import unnumbered
from anyway_jax.photos.filing.record import Record


class Homes:
    """Joins the pile's duplicates, and gives each bundle the sets that it has in the folders.

    Attributes:
        bundles: The pile's, and one for each set that fits none of them.
        moved: By digest, the names of the photos that the user has moved. They stay there.
    """

    def __init__(
        self, record: Record, pile: Iterable[Bundle], companions: Companions, *, link: bool
    ) -> None:
        self._record, self._companions = record, companions
        self.bundles: list[Bundle] = []
        self._by_source: dict[str, Bundle] = {}
        self._by_digest: dict[str, list[Bundle]] = collections.defaultdict(list)
        self._by_name: dict[tuple[str, str], list[Bundle]] = collections.defaultdict(list)
        self._sources: set[str] = set()
        self._contents: dict[Bundle, str] = {}
        for bundle in pile:
            self._add(bundle)
        claims = self._claims()
        theirs = {name: self._by_digest[digest] for name, digest in claims.items()}
        upgrade_record(record, theirs, companions, self._wrote)
        self.moved = {
            digest: name
            for name, digest in claims.items()
            if record.files[name].moved_from and (record.root / name).exists()
        }
        for digest, name in self.moved.items():
            for bundle in self._by_digest[digest]:
                bundle.folder = (record.root / name).parent
        for name, digest in sorted(claims.items(), key=lambda claim: self._rank(*claim)):
            self._join(name, digest, link)

    def _add(self, bundle: Bundle) -> None:
        photo = bundle.photo
        self._sources |= {item.source for item in bundle.items.values()}
        alike = self._by_name[photo.digest, folded(photo.path.name)]
        same = (one for one in alike if one.folder == bundle.folder and one.take_duplicate(bundle))
        if (joined := next(same, bundle)) is bundle:
            for group in (alike, self._by_digest[photo.digest], self.bundles):
                group.append(bundle)
            self._contents[bundle] = photo.digest
        self._by_source[photo.source] = joined

    def _claims(self) -> dict[str, str]:
        """The digest of the pile's photo that each recorded photo stands for."""
        claims, others = {}, []
        for name, entry in self._record.files.items():
            path = self._record.root / name
            if not is_image_name(name):
                continue
            digest = (path.is_symlink() and self._wrote(name) and digests.at(path)) or entry.digest
            if digest in self._by_digest:
                claims[name] = digest
            elif entry.source in self._by_source or not os.path.lexists(entry.source):
                others.append(name)
        return claims | self._earlier_versions(others, set(claims.values()))

    def _earlier_versions(self, names: list[str], placed: set[str]) -> dict[str, str]:
        """A photo that was rated or tagged in the pile has other bytes, but the same pixels."""
        root, files = self._record.root, self._record.files
        called = {name: Path(files[name].source).name or unnumbered(name) for name in names}
        wanted = set(called.values())
        photos = [bundle.photo for bundle in self.bundles if bundle.photo.path.name in wanted]
        new = {photo.path.name for photo in photos if photo.digest not in placed}
        # After a kill, both versions may be there, with one source.
        sources = {files[name].source for name in names}
        photos = [photo for photo in photos if photo.path.name in new or photo.source in sources]
        pictures = {_picture_of(photo.path): photo.digest for photo in photos}
        seen = {photo.path.name for photo in photos}
        found = {name: _picture_of(root / name) for name in names if called[name] in seen}
        return {name: pictures[one] for name, one in found.items() if one and one in pictures}

    def _rank(self, name: str, digest: str) -> tuple[bool, bool]:
        """Sets that can stay choose first."""
        first = next(iter(self._candidates(name, digest)))
        own = self._by_source.get(self._record.files[name].source)
        return first.folder != (self._record.root / name).parent, first is not own

    def _candidates(self, name: str, digest: str) -> Iterable[Bundle]:
        own = self._by_source.get(self._record.files[name].source)
        return itertools.chain(
            [own] if own and self._contents[own] == digest else [],
            self._by_name.get((digest, folded(Path(name).name)), ()),
            self._by_name.get((digest, folded(unnumbered(name))), ()),
            self._by_digest[digest],
        )

    def _join(self, name: str, digest: str, link: bool) -> None:
        for bundle in self._candidates(name, digest):
            if bundle.take_home(self._home(name, bundle), link=link):
                return
        first = next(iter(self._candidates(name, digest)))
        home = self._home(name, first)
        if home.photo.suffix.lower() in home.items:
            own = Bundle(folder=first.folder, items=home.items, sidecars=first.sidecars)
            own.homes.append(home)
            self.bundles.append(own)
            self._by_digest[digest].append(own)

    def _home(self, name: str, bundle: Bundle) -> Home:
        """The user's files are copied on with our photo, and stay behind with one of their own.

        A companion that we wrote moves on even if it was edited, or it would be an orphan here.
        """
        photo = self._record.root / name
        files = {t: path for t, path in self._companions.of(photo).items() if os.path.lexists(path)}
        names = {t: self._record.name(path) for t, path in files.items()}
        cut = {tail for tail in files if self._is_cut_short(names[tail], bundle.items.get(tail))}
        ours = {tail for tail in files if self._wrote(names[tail])} | cut
        stays, own = photo.parent == bundle.folder, photo.suffix.lower()
        items, goes_on = {}, not stays and (own in ours or own not in files)
        for tail, path in files.items():
            if tail not in cut and (tail in ours or stays or goes_on):
                with contextlib.suppress(OSError):
                    retag = tail in ours or not stays
                    items[tail] = self._item(photo, tail, path, bundle, tail in ours, retag)
        fixed = stays and bool(files.keys() - ours)
        ours |= {tail for tail in items if goes_on and self._began(names[tail])}
        return Home(photo=photo, files=files, ours=ours, items=items, fixed=fixed)

    def _item(
        self, photo: Path, tail: str, path: Path, bundle: Bundle, ours: bool, retag: bool
    ) -> Item:
        digest, content, blank = digests.of_file(path), None, False
        if retag and tail.endswith(".xmp"):
            with contextlib.suppress(NotXmpError):
                new = bundle.sidecars.tagged(tail, path.read_bytes())
                blank = ours and new == bundle.sidecars.tagged(tail, b"")
                if digests.of_bytes(new) != digest:
                    digest, content = digests.of_bytes(new), new
        called = photo.stem, path.name
        item = Item(
            path=path, called=called, digest=digest, content=content, source="", kind="carried"
        )
        if not ours:
            return item
        entry = self._record.files[self._record.name(path)]
        kind, source = entry.kind, entry.source
        if path.is_symlink():
            source, own = str(path.resolve()), {one.source for one in bundle.items.values()}
            if tail.endswith(".xmp") and source in self._sources and source not in own:
                content = content or path.read_bytes()  # It may get another photo's keyword.
            kind = "link" if content is None else "copy"
        return dataclasses.replace(item, kind=kind, source=source, blank=blank, content=content)

    def _wrote(self, name: str) -> bool:
        is_link = (self._record.root / name).is_symlink()
        return self._record.wrote(name) and (is_link or self._began(name))

    def _began(self, name: str) -> bool:
        """Whether it is our copy, edited or not. One that the pile links to is part of the pile."""
        path, entry = self._record.root / name, self._record.files.get(name)
        is_copy = entry is not None and entry.kind != "found" and not path.is_symlink()
        return is_copy and str(path.resolve()) not in self._sources

    def _is_cut_short(self, name: str, whole: Item | None) -> bool:
        """Whether our copy is now empty or only the start of itself, as after a pulled cable."""
        path, entry = self._record.root / name, self._record.files.get(name)
        if entry is None or entry.kind == "found" or path.is_symlink():
            return False
        if digests.at(path) in (None, entry.digest):
            return False
        if not (size := path.stat().st_size):
            return True
        if whole is None or whole.digest != entry.digest or whole.content is not None:
            return False
        with whole.path.open("rb") as file:
            return digests.of_bytes(file.read(size)) == digests.at(path)


def _picture_of(path: Path) -> str:
    """A digest of the pixels, however they are turned or mirrored; "" if there are none.

    Here both files are at hand, and no encoder is. `Album.recognise` has only an embedding left.
    """
    try:
        pixels = np.asarray(open_image(path, min_side=256))
    except InputError:
        return ""
    views = [np.rot90(side, turns) for side in (pixels, pixels[::-1]) for turns in range(4)]
    return min(digests.of_bytes(repr(view.shape).encode() + view.tobytes()) for view in views)


def follow_moves(record: Record, companions: Companions) -> None:
    """Enters each missing photo where it is now, as the user's. Its companions stay ours."""
    root, files = record.root, record.files
    missing = [name for name in files if is_image_name(name) and not os.path.lexists(root / name)]
    by_digest, by_name = collections.defaultdict(list), collections.defaultdict(list)
    for path in _unrecorded(record) if missing else ():
        by_digest[digests.at(path)].append(path)
        by_name[path.name].append(path)
    for name in missing:
        entry, old = files[name], root / name
        named = by_name[old.name]  # It may have been rated since, or its link's target.
        picture = _picture_of(Path(entry.source)) if named and entry.source else ""
        same = [path for path in named if picture and _picture_of(path) == picture]
        for new in same or by_digest[entry.digest]:
            before = entry.moved_from if new.parent == old.parent else name.rpartition("/")[0]
            files[record.name(new)] = dataclasses.replace(entry, kind="found", moved_from=before)
            for tail, path in companions.of(new).items():
                for spelt in (tail, path.name[len(new.stem) :]):
                    was = old.with_name(old.stem + spelt)
                    if record.name(was) in files and not os.path.lexists(was):
                        files.setdefault(record.name(path), files[record.name(was)])


def _unrecorded(record: Record) -> list[Path]:
    """The photos as deep as a sorting puts them. A part of the pile may lie there too."""
    piles = {Path(entry.source).parent for entry in record.files.values()}
    paths = {
        record.name(path): path for depth in ("*/*", "*/*/*") for path in record.root.glob(depth)
    }
    return [
        path
        for name, path in sorted(paths.items())
        if is_image_name(name) and name not in record.files and path.parent.resolve() not in piles
    ]
