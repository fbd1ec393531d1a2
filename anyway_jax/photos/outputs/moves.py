"""Noticing that the user has moved a sorted photo by hand."""

import collections
import dataclasses
import os
from pathlib import Path

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.photos.outputs import digests
from anyway_jax.photos.outputs.companions import Companions
from anyway_jax.photos.outputs.homes import picture_of
from anyway_jax.photos.outputs.sorted_record import Record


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
        picture = picture_of(Path(entry.source)) if named and entry.source else ""
        same = [path for path in named if picture and picture_of(path) == picture]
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
