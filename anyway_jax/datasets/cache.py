"""The cache of decoded splits.

Each combination of source folder, split and preprocessing has a slot: a folder that holds
`<stamp>.pixels` and `<stamp>.json` for the present state of the source. The manifest is written
last and atomically, so a reader that finds it needs no lock.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from anyway_jax import atomic
from anyway_jax.datasets.building import build
from anyway_jax.datasets.image_set import ImageSet
from anyway_jax.datasets.preprocessing import Recipe
from anyway_jax.datasets.selection import Request, Selection
from anyway_jax.errors import InputError
from anyway_jax.locations import cache_dir
from anyway_jax.progress import notice

FORMAT = 1
"""Raise it whenever the same files would give other pixels, classes or splits."""

_LOCK = "lock"
_MOVE_CACHE = "ANYWAY_CACHE_DIR sets where the cache goes."


def cached(
    request: Request, recipe: Recipe, stamp: str, select: Callable[[Request], Selection]
) -> ImageSet:
    """The decoded split: from the cache if it was built under this `stamp`, or else built now."""
    entry = _slot(request, recipe) / stamp[:24]
    found = _read(entry, request)
    if found is None:
        with _locked(entry.parent, request):
            found = _read(entry, request) or _make(entry, request, recipe, select(request))
    images, notes = found
    for note in notes:
        notice(note)
    return images


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _slot(request: Request, recipe: Recipe) -> Path:
    place = str(request.tree.root.resolve())
    settings = (request.name, request.split_by, request.seed, dataclasses.astuple(recipe))
    title = f"{request.name.partition(':')[0]}-{request.split}"
    return cache_dir() / "datasets" / f"{title}-{_digest(FORMAT, place, settings)[:16]}"


@contextlib.contextmanager
def _locked(slot: Path, request: Request) -> Iterator[None]:
    """The system releases this lock when its holder dies, so a crash never blocks a restart."""
    try:
        atomic.require_writable(slot, "the decoded images")
    except InputError as error:
        raise InputError(f"{error} {_MOVE_CACHE}") from error
    lock = filelock.FileLock(slot / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        notice(f"Waiting for another run that is decoding {request.name} {request.split}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _read(entry: Path, request: Request) -> tuple[ImageSet, list[str]] | None:
    """The entry, or None if it is absent or damaged."""
    try:
        manifest = json.loads(entry.with_suffix(".json").read_bytes())
        shape, pixels = tuple(manifest["shape"]), entry.with_suffix(".pixels")
        if manifest["format"] != FORMAT or pixels.stat().st_size != math.prod(shape):
            return None
        ids = manifest["superclass_ids"]
        images = ImageSet(
            name=request.name,
            split=request.split,
            images=np.memmap(pixels, np.uint8, "r", shape=shape),
            class_sizes=np.array(manifest["class_sizes"], np.int32),
            class_names=tuple(manifest["class_names"]),
            superclass_ids=None if ids is None else np.array(ids, np.int32),
            superclass_names=tuple(manifest["superclass_names"]),
            fingerprint=manifest["fingerprint"],
        )
        return images, manifest["notes"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _make(
    entry: Path, request: Request, recipe: Recipe, selection: Selection
) -> tuple[ImageSet, list[str]]:
    manifest = _describe(selection, recipe)
    if not manifest["shape"][0]:
        raise InputError(f"{request.tree.root} has too few images to give a {request.split} split.")
    _discard_others(entry)
    journal = entry.with_suffix(".journal")
    title = f"Decoding {request.name} {request.split}"
    try:
        entry.with_suffix(".json").unlink(missing_ok=True)
        pixels = build(selection, recipe, entry.with_suffix(".pixels"), journal, title)
        manifest["fingerprint"] = _digest(request.split, manifest, pixels)[:32]
        manifest |= {"format": FORMAT, "notes": list(selection.notes)}
        atomic.write_text(entry.with_suffix(".json"), json.dumps(manifest))
        journal.unlink()
    except OSError as error:
        raise InputError(
            f"Cannot write {math.prod(manifest['shape']) / 1e9:.2g} GB of decoded images in "
            f"{entry.parent}: {error.strerror}. {_MOVE_CACHE}"
        ) from error
    found = _read(entry, request)
    if found is None:
        raise InputError(f"Cannot map the decoded images in {entry.parent}. {_MOVE_CACHE}")
    return found


def _describe(selection: Selection, recipe: Recipe) -> dict[str, Any]:
    suffixes = [f"/rot{90 * turn:03}" for turn in range(4)] if recipe.turns == 4 else [""]
    classes = [(group, suffix) for group in selection.groups for suffix in suffixes]
    sizes = [len(group.items) for group, _ in classes]
    parents = [group.superclass for group, _ in classes if group.superclass is not None]
    ids = {name: index for index, name in enumerate(dict.fromkeys(parents))}
    return {
        "shape": [sum(sizes), *recipe.shape],
        "class_sizes": sizes,
        "class_names": [group.name + suffix for group, suffix in classes],
        "superclass_ids": [ids[name] for name in parents] or None,
        "superclass_names": list(ids),
    }


def _discard_others(entry: Path) -> None:
    """Frees what was decoded from earlier states of the source. A run that maps it keeps it."""
    for path in entry.parent.iterdir():
        if path.stem not in (entry.name, _LOCK):
            with contextlib.suppress(OSError):  # Windows refuses while it is mapped.
                path.unlink()
