"""Which photos and which classes the user's corrections mean.

A label belongs to a photo's content, not its path, and a spreadsheet may respell a class.
"""

import collections
import contextlib
import decimal
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.datasets.names import composed
from anyway_jax.datasets.tree import Tree
from anyway_jax.errors import InputError, unknown_name
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.folders import find_images
from anyway_jax.photos.embedding.boxes import Box, Boxes, crop_in
from anyway_jax.photos.embedding.cache import EmbeddingCache
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.embedding.images import Photos, cache_key, embed_images, keys_of
from anyway_jax.photos.table import LabelTable, key_in

_SEARCH_DEPTH = 4

_NEAR, _VERY_NEAR = 0.66, 0.8
"""Shares of letters in common. The first lets two letters of three change places."""


class CorrectionReader:
    """Finds the photos that prediction tables mean, wherever those are now.

    Args:
        album: The photos that are known already.
        encoder: What embeds the others.
        images: The folder to look in, if the user has named one.

    Attributes:
        features: The embedding of each file that has been found, by its key.
    """

    def __init__(self, album: Album, encoder: Encoder, images: Path | None) -> None:
        self._encoder, self._images, self._log = encoder, images, album.log
        self.features = dict(zip(album.photos.keys, album.photos.features, strict=True))
        self._by_photo = {self._log.photo(key): row for key, row in self.features.items()}
        self._boxes: dict[bytes, Box] = {}

    def read(self, table: LabelTable) -> tuple[Photos, list[str], list[str]]:
        """The corrected photos, their labels as typed, and a message for each that is lost."""
        rows = [(path, row, key_in(row)) for path, row in table.rows if row.label]
        photos = {key: self._log.photo(key) for _, _, key in rows if key not in self.features}
        self.features |= {k: self._by_photo[p] for k, p in photos.items() if p in self._by_photo}
        self._boxes |= {
            key: box for _, row, key in rows if key and (box := crop_in(row, table.file))
        }
        self.recall([(path, key) for path, _, key in rows if key], table.file.parent)
        keys, failures = self._embed([path for path, _, key in rows if not key])
        failures += [
            f"{path}: the photo that {table.file} means is no longer there. "
            "Name the folder that it is in now with --images."
            for path, _, key in rows
            if key and key not in self.features
        ]
        rows = [(path, row, key or keys.get(path, b"")) for path, row, key in rows]
        rows = [(path, row, key) for path, row, key in rows if key in self.features]
        found = Photos(
            features=np.array([self.features[key] for _, _, key in rows]),
            keys=[key for _, _, key in rows],
            names=[str(path) for path, _, _ in rows],
        )
        return found, [row.label for _, row, _ in rows], failures

    def _embed(
        self, paths: Sequence[Path], boxes: Boxes | None = None
    ) -> tuple[dict[Path, bytes], list[str]]:
        embedded = embed_images(self._encoder, paths, boxes)
        self.features |= zip(embedded.keys, embedded.features, strict=True)
        keys = {paths[row]: key for row, key in zip(embedded.rows, embedded.keys, strict=True)}
        return keys, list(embedded.failures.values())

    def recall(self, photos: Sequence[tuple[Path, bytes]], home: Path) -> None:
        """Gets the embeddings from the cache, from the paths, or else from files nearby."""

        def lost() -> dict[bytes, Path]:
            return {key: path for path, key in photos if key not in self.features}

        def embed_lost(paths: Iterable[Path]) -> None:
            wanted = lost()
            keys = {path: key for path, key in keys_of(paths).items() if key in wanted}
            crops = {path.resolve(): self._boxes[k] for path, k in keys.items() if k in self._boxes}
            self._embed(list(keys), crops)

        with contextlib.closing(EmbeddingCache(self._encoder)) as cache:
            stored = {cache_key(key, self._boxes.get(key)): key for key in lost()}
            self.features |= {stored[key]: found for key, found in cache.read(stored).items()}
        embed_lost(path for path, key in photos if key not in self.features)
        if lost() and self._images:
            embed_lost(find_images([self._images]).images)
        elif names := {composed(path.name) for path in lost().values()}:
            nearby = Tree(home).unpacked(lambda *_: None, depth=_SEARCH_DEPTH).members
            embed_lost(Path(file.host) for file in nearby if file.name in names)


def forget(album: Album, photos: Sequence[Path], classes: Sequence[str]) -> None:
    """Logs the labels that the user takes back.

    Args:
        album: What has them.
        photos: Images, or folders of them. One that is gone is known by the path that it had.
        classes: Class names, as typed.
    """
    log, keys = album.log, set()
    for path in photos:
        if not (labelled := set(filter(log.class_of, _keys_at(path, album.photos)))):
            raise InputError(
                f"No photo at {path} has a label, so there is none to take back. "
                "Check the path. For a whole class, use --forget-class=NAME."
            )
        keys |= labelled
    log.add_labels("fit", dict.fromkeys(sorted(keys)))
    for name in classes:
        if class_id := log.class_named(meant_class(composed(name), log.names.values())):
            log.add("fit", "remove", of=class_id)
        else:
            raise unknown_name("class", name, map(str, log.names.values()))


def _keys_at(path: Path, held: Photos) -> set[bytes]:
    if path.exists():
        return set(keys_of(find_images([path]).images).values())
    gone, named = path.resolve(), zip(held.keys, held.names, strict=True)
    return {key for key, name in named if Path(name).resolve().is_relative_to(gone)}


def loosely(name: str) -> str | decimal.Decimal:
    """What stays of a name when a spreadsheet capitalises "cat" or shortens "007"."""
    words = " ".join(name.casefold().split())
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", words)
    return decimal.Decimal(words) if is_number else words


def meant_class(typed: str, classes: Iterable[Any]) -> Any:
    """The class of that name, or the only one that is loosely so named. Else the name itself."""
    by_name = {str(label): label for label in classes}
    alike = [label for name, label in by_name.items() if loosely(name) == loosely(typed)]
    return by_name.get(typed, alike[0] if len(alike) == 1 else typed)


def slips(labels: Sequence[Any], new: Sequence[str]) -> Iterator[str]:
    """A question for each class that may be a misspelling of another.

    Args:
        labels: Every labelled photo's label.
        new: The classes that corrections have just started.
    """
    counts = collections.Counter(map(str, labels))
    spellings = collections.defaultdict(list)
    for name in sorted(counts):
        spellings[loosely(name)].append(name)
    for names in spellings.values():
        if len(names) > 1:
            listed = " and ".join(names)
            yield f"{listed} count as separate classes. If they are one, spell it alike."

    settled = [name for name in counts if name not in new]
    several = [name for name in counts if counts[name] > 1]
    for name in counts:
        if name in new:
            earlier = [other for other in new[: new.index(name)] if other in counts]
            meant = _nearest(name, settled + earlier, _NEAR)
        else:
            meant = _nearest(name, several, _VERY_NEAR) if counts[name] == 1 else None
        if meant and loosely(meant) != loosely(name):
            yield (
                f"{name} is a class of its own. Did you mean {meant}? "
                "If so, mend the spelling and fit again."
            )


def _nearest(name: str, others: Iterable[str], cutoff: float) -> str | None:
    """Names that differ only in their digits, as "site 1" and "site 2" do, are no slips."""
    letters = re.sub(r"\d", "", name)
    folded = {other.casefold(): other for other in others if re.sub(r"\d", "", other) != letters}
    close = difflib.get_close_matches(name.casefold(), folded, 1, cutoff)
    return folded[close[0]] if close else None
