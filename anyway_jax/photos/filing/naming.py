"""The names of the classes' folders, and of the files in them."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pathvalidate import sanitize_filename

from anyway_jax.datasets.decoding import is_clutter, is_image_name
from anyway_jax.photos.filing import digests
from anyway_jax.photos.filing.bundles import Bundle
from anyway_jax.photos.filing.companions import Companions, folded, image_of, split
from anyway_jax.photos.filing.record import Record
from anyway_jax.photos.table import SortedPhoto

UNKNOWN = "_unknown"

_LONGEST = 255  # Bytes, on nearly every file system.
_NUMBER = re.compile(r" \((\d+)\)$")


def folders_of(root: Path, photos: Sequence[SortedPhoto]) -> list[Path]:
    """Names that any file system takes, and that differ even where it ignores case."""
    names, taken = {}, {UNKNOWN}
    for label in sorted({photo.label for photo in photos if photo.known}):
        safe = sanitize_filename(label, "_", platform="universal", max_len=200).lstrip(".") or "_"
        name = next(one for one in _numbered(safe) if folded(one) not in taken)
        names[label] = _as_spelt(root, f"_{name}" if is_clutter(name) else name)
        taken.add(folded(name))
    sizes = collections.Counter(photo.group for photo in photos)

    def unknown(group: int | None) -> Path:
        return Path(UNKNOWN, f"group {group}" if group is not None and sizes[group] > 1 else "")

    return [root / (names[one.label] if one.known else unknown(one.group)) for one in photos]


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))


def _as_spelt(root: Path, name: str) -> str:
    """Where case is ignored, `robin` may be there as `Robin`, which the record then lists."""
    with contextlib.suppress(OSError):
        for path in root.iterdir():
            if folded(path.name) == folded(name) and path.samefile(root / name):
                return path.name
    return name


class Names:
    """Gives each set a stem at which it replaces nothing, and joins no other photo's set."""

    def __init__(self, record: Record, companions: Companions) -> None:
        self._companions = companions
        self._sources: dict[tuple[Path, str], dict[Path, str]] = collections.defaultdict(dict)
        for name, entry in record.files.items():
            if is_image_name(name):
                path = record.root / name
                self._sources[path.parent, folded(path.stem)][path] = entry.source
        self._planned: dict[tuple[Path, str], dict[Path, str]] = collections.defaultdict(dict)
        self._numbers: dict[tuple[Path, str], Iterator[int]] = {}
        self._stems: dict[tuple[Path, str], dict[str | None, str]] = {}
        self._alike: dict[Path, dict[str, list[Path]]] = {}

    def keep(self, bundle: Bundle) -> dict[str, Path] | None:
        """The names that it has in the right folder, unless the pile's photo was renamed."""
        for home in sorted(bundle.homes, key=lambda home: not home.fixed):
            stem = home.photo.stem
            stems = (
                _fitted(bundle.photo.called[0], n, bundle.items) for n in (1, _number_in(stem))
            )
            if home.photo.parent == bundle.folder and (home.fixed or stem in stems):
                paths = self._paths(bundle, stem)
                paths |= {tail: home.files[tail] for tail in paths.keys() & home.files.keys()}
                planned = self._planned[bundle.folder, folded(stem)]
                wanted = {path: bundle.items[tail].digest for tail, path in paths.items()}
                if all(planned.get(path, digest) == digest for path, digest in wanted.items()):
                    return self._take(bundle, paths)
        return None

    def choose(self, bundle: Bundle) -> dict[str, Path]:
        """Its own name, that of the same photo there, or the next number."""
        own = bundle.photo.called[0]
        key = bundle.folder, folded(own + bundle.tail)
        numbers = self._numbers.setdefault(key, itertools.count(2))
        stems = itertools.chain(
            [_fitted(own, 1, bundle.items)],
            self._same_photo(bundle, key),
            (_fitted(own, number, bundle.items) for number in numbers),
        )
        stem = next(stem for stem in stems if self._is_free(bundle, stem))
        return self._take(bundle, self._paths(bundle, stem))

    def _same_photo(self, bundle: Bundle, key: tuple[Path, str]) -> Iterator[str]:
        if bundle.folder not in self._alike:
            self._alike[bundle.folder] = collections.defaultdict(list)
            for path in itertools.chain(*self._companions.stems(bundle.folder).values()):
                self._alike[bundle.folder][folded(unnumbered(path.name))].append(path)
        if key not in self._stems:
            alike = self._alike[bundle.folder][key[1]]
            self._stems[key] = {digests.at(path): path.stem for path in alike}
        if bundle.photo.digest in self._stems[key]:
            yield self._stems[key][bundle.photo.digest]

    def _is_free(self, bundle: Bundle, stem: str) -> bool:
        paths = self._paths(bundle, stem)
        spelt = {folded(path.name): (path, bundle.items[t].digest) for t, path in paths.items()}
        there: dict[Path, str | None] = {}
        for one in {folded(split(name)[0]) for name in spelt}:
            there |= dict.fromkeys(self._companions.stems(bundle.folder).get(one, ()))
            there |= self._planned[bundle.folder, one]
        for path, digest in there.items():
            mine = spelt.get(folded(path.name))
            if mine and mine != (path, digest or digests.at(path)):
                return False
        if paths[bundle.tail] in there:
            return True
        photos = {path: "" for path in there if is_image_name(path.name)}
        photos |= self._sources[bundle.folder, folded(stem)]
        shot = bundle.photo.source.rpartition(".")[0]  # A JPEG and a HEIC of one shot may share.
        if any(not shot or source.rpartition(".")[0] != shot for source in photos.values()):
            return False
        tails = {split(path.name)[1] for path in there if split(path.name)[0] == stem} - {""}
        return {tail for tail in tails if image_of(tail) in ("", bundle.tail)} <= paths.keys()

    def _paths(self, bundle: Bundle, stem: str) -> dict[str, Path]:
        return {tail: bundle.folder / item.name(stem, tail) for tail, item in bundle.items.items()}

    def _take(self, bundle: Bundle, paths: dict[str, Path]) -> dict[str, Path]:
        for tail, path in paths.items():
            key = bundle.folder, folded(split(path.name)[0])
            self._planned[key][path] = bundle.items[tail].digest
        photo = paths[bundle.tail]
        self._sources[bundle.folder, folded(photo.stem)][photo] = bundle.photo.source
        return paths


def _fitted(stem: str, number: int, tails: Iterable[str]) -> str:
    """The stem with its number, if that is above 1, and cut so that every tail has room."""
    end = f" ({number})" if number > 1 else ""
    room = _LONGEST - len(end) - max(len(os.fsencode(tail)) for tail in tails)
    while len(os.fsencode(stem)) > room:
        stem = stem[:-1]
    return stem + end


def _number_in(stem: str) -> int:
    """As `_fitted` put it there."""
    match = _NUMBER.search(stem)
    return int(match[1]) if match else 1


def unnumbered(name: str) -> str:
    """The last part of a path, without that number."""
    path = Path(name)
    return _NUMBER.sub("", path.stem) + path.suffix
