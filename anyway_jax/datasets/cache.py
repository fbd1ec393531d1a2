"""The cache of decoded splits.

Each combination of source folder, split and preprocessing has a slot: a folder that holds
`<stamp>.pixels` and `<stamp>.json` for the present state of the source. The manifest is written
last and atomically, so a reader that finds it needs no lock. It holds the checksums of the pixels.

Every load compares the names, sizes and times of the source's files, and decodes again if any has
changed. Damaged pixels are decoded again too: all are checked if their file has been written to or
copied, and otherwise 32 MB of them. Of several runs that start together, one builds and the others
wait. The fingerprint covers the split's name, its classes and its pixels, so a moved or repacked
copy keeps it, while a Pillow that decodes or draws differently changes it at the next rebuild.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import random
import shutil
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax import storage
from anyway_jax.datasets.building import build
from anyway_jax.datasets.image_set import ImageSet
from anyway_jax.datasets.pictures import Recipe
from anyway_jax.datasets.selection import Reader, Request, Selection
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.storage import cache_dir

FORMAT = 1
"""Raise it whenever the same files would give other pixels, classes or splits."""

_BLOCK_BYTES = 1 << 20
_SAMPLED_BLOCKS = 32
_LOCK = "lock"
_MOVE_CACHE = "ANYWAY_CACHE_DIR sets where the cache goes."
_DESCRIPTION = ("shape", "class_sizes", "class_names", "superclass_ids", "superclass_names")

Manifest = dict[str, Any]


def cached(request: Request, recipe: Recipe, stamp: str, reader: Reader) -> ImageSet:
    """The decoded split: from the cache if it was built under this `stamp`, or else built now."""
    entry = _slot(request, recipe) / stamp[:24]
    found = _read(entry, request)
    if found is None:
        with _locked(entry.parent, request):
            found = _read(entry, request) or _make(entry, request, recipe, reader.select(request))
    images, notes = found
    for note in notes:
        notice(note)
    return images


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _slot(request: Request, recipe: Recipe) -> Path:
    place = str(request.tree.root.resolve() / (request.table or ""))
    settings = (request.name, request.split_by, request.seed, dataclasses.astuple(recipe))
    title = f"{request.name.partition(':')[0]}-{request.split}"
    return cache_dir() / "datasets" / f"{title}-{_digest(FORMAT, place, settings)[:16]}"


def _locked(slot: Path, request: Request) -> contextlib.AbstractContextManager[None]:
    try:
        storage.require_writable(slot, "the decoded images")
    except InputError as error:
        raise InputError(f"{error} {_MOVE_CACHE}") from error
    waiting = f"Waiting for another run that is decoding {request.name} {request.split}."
    return storage.locked(slot / _LOCK, waiting=waiting)


def _read(entry: Path, request: Request) -> tuple[ImageSet, list[str]] | None:
    """The entry, or None if it is absent, damaged or out of date."""
    try:
        manifest = json.loads(entry.with_suffix(".json").read_bytes())
        shape, pixels = tuple(manifest["shape"]), entry.with_suffix(".pixels")
        if manifest["format"] != FORMAT or pixels.stat().st_size != math.prod(shape):
            return None
        if not _is_whole(entry, manifest, request.split):
            return None
        listed = manifest["listed"]
        parents = _numbered(listed) if listed else manifest
        ids = parents["superclass_ids"]
        images = ImageSet(
            name=request.name,
            split=request.split,
            images=np.memmap(pixels, np.uint8, "r", shape=shape),
            class_sizes=np.array(manifest["class_sizes"], np.int32),
            class_names=tuple(manifest["class_names"]),
            superclass_ids=None if ids is None else np.array(ids, np.int32),
            superclass_names=tuple(parents["superclass_names"]),
            fingerprint=manifest["fingerprint"],
            grouping=_digest(listed)[:16] if listed else "",
        )
        return images, manifest["notes"]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_whole(entry: Path, manifest: Manifest, split: str) -> bool:
    """Reads all the pixels only if they have been touched."""
    pixels, known = entry.with_suffix(".pixels"), manifest["checksums"]
    if manifest["fingerprint"] != _fingerprint(split, manifest, known["digest"]):
        return False
    if (state := _state(pixels)) == known["state"]:
        return _sample_agrees(pixels, known["blocks"])
    if _block_sums(pixels) != known["blocks"]:
        return False
    known["state"] = state
    with contextlib.suppress(OSError):  # A cache that others share may be read-only.
        storage.write_text(entry.with_suffix(".json"), json.dumps(manifest))
    return True


def _state(path: Path) -> list[int]:
    """Changes whenever the file is written to or replaced."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _block_sums(path: Path, blocks: Iterable[int] | None = None) -> list[int]:
    """The CRC-32 of each block, or of the given ones."""
    sums, count = [], -(-path.stat().st_size // _BLOCK_BYTES)
    with path.open("rb") as file:
        for block in range(count) if blocks is None else blocks:
            file.seek(block * _BLOCK_BYTES)
            sums.append(zlib.crc32(file.read(_BLOCK_BYTES)))
    return sums


def _sample_agrees(path: Path, sums: Sequence[int]) -> bool:
    """Checks blocks spread evenly over the file, other ones each time, and a small file whole.

    This finds what a crash or a failing disk leaves behind, neither of which changes `_state`.
    """
    stride = -(-len(sums) // _SAMPLED_BLOCKS)
    start = random.SystemRandom().randrange(stride)
    blocks = sorted({0, *range(start, len(sums), stride), len(sums) - 1})
    return _block_sums(path, blocks) == [sums[block] for block in blocks]


def _fingerprint(split: str, manifest: Manifest, pixels: str) -> str:
    return _digest(split, {key: manifest[key] for key in _DESCRIPTION}, pixels)[:32]


def _make(
    entry: Path, request: Request, recipe: Recipe, selection: Selection
) -> tuple[ImageSet, list[str]]:
    manifest = _describe(selection, recipe)
    if not manifest["shape"][0]:
        raise InputError(f"{request.tree.root} has too few images to give a {request.split} split.")
    _discard_others(entry)
    pixels, journal = entry.with_suffix(".pixels"), entry.with_suffix(".journal")
    size = math.prod(manifest["shape"])
    title = f"Decoding {request.name} {request.split}" + f" ({size / 1e9:.1f} GB)" * (size > 1e9)
    try:
        if entry.with_suffix(".json").exists():
            notice(f"The cached {request.name} {request.split} is damaged or out of date.")
            entry.with_suffix(".json").unlink()
            pixels.unlink(missing_ok=True)  # Not overwritten, since a run may have it mapped.
        if not journal.exists():  # An interrupted build already has a part of its room.
            _require_space(entry.parent, size)
        digest = build(selection, recipe, pixels, journal, title)
        sums = {"state": _state(pixels), "blocks": _block_sums(pixels)}
        manifest |= {
            "fingerprint": _fingerprint(request.split, manifest, digest),
            "format": FORMAT,
            "notes": list(selection.notes),
            "listed": _listed(selection),
            "checksums": {"digest": digest, **sums},
        }
        storage.write_text(entry.with_suffix(".json"), json.dumps(manifest))
        journal.unlink()
    except OSError as error:
        raise InputError(
            f"Cannot write {size / 1e9:.3g} GB of decoded images in {entry.parent}: "
            f"{error.strerror}. {_MOVE_CACHE}"
        ) from error
    found = _read(entry, request)
    if found is None:
        raise InputError(f"Cannot map the decoded images in {entry.parent}. {_MOVE_CACHE}")
    return found


def _require_space(folder: Path, size: int) -> None:
    disk = shutil.disk_usage(folder)
    if disk.total and size > disk.free:  # Some network mounts report no sizes.
        raise InputError(
            f"The decoded images need {size / 1e9:,.1f} GB, but {folder} has "
            f"{disk.free / 1e9:,.1f} GB free. Lower data.image_size, or make room. {_MOVE_CACHE}"
        )


def _describe(selection: Selection, recipe: Recipe) -> Manifest:
    suffixes = [f"/rot{90 * turn:03}" for turn in range(4)] if recipe.turns == 4 else [""]
    classes = [(group, suffix) for group in selection.groups for suffix in suffixes]
    sizes = [len(group.items) for group, _ in classes]
    parents = [group.superclass for group, _ in classes if group.superclass is not None]
    return {
        "shape": [sum(sizes), *recipe.shape],
        "class_sizes": sizes,
        "class_names": [group.name + suffix for group, suffix in classes],
        **_numbered(parents),
    }


def _listed(selection: Selection) -> list[str]:
    parents = selection.listed_superclasses
    return [parents[group.name] for group in selection.groups if parents]


def _numbered(parents: list[str]) -> Manifest:
    ids = {name: index for index, name in enumerate(dict.fromkeys(parents))}
    return {"superclass_ids": [ids[one] for one in parents] or None, "superclass_names": list(ids)}


def _discard_others(entry: Path) -> None:
    """Frees what was decoded from earlier states of the source. A run that maps it keeps it."""
    for path in entry.parent.iterdir():
        if path.stem not in (entry.name, _LOCK):
            with contextlib.suppress(OSError):  # Windows refuses while it is mapped.
                path.unlink()
