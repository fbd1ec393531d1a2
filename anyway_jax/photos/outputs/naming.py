"""The names of the classes' folders, and of the files in them."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pathvalidate import sanitize_filename

from anyway_jax.datasets.decoding import is_clutter
from anyway_jax.photos.outputs.companions import folded
from anyway_jax.photos.outputs.table import SortedPhoto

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


def fitted(stem: str, number: int, tails: Iterable[str]) -> str:
    """The stem with its number, if that is above 1, and cut so that every tail has room."""
    end = f" ({number})" if number > 1 else ""
    room = _LONGEST - len(end) - max(len(os.fsencode(tail)) for tail in tails)
    while len(os.fsencode(stem)) > room:
        stem = stem[:-1]
    return stem + end


def number_in(stem: str) -> int:
    """As `fitted` put it there."""
    match = _NUMBER.search(stem)
    return int(match[1]) if match else 1


def unnumbered(name: str) -> str:
    """The last part of a path, without that number."""
    path = Path(name)
    return _NUMBER.sub("", path.stem) + path.suffix
