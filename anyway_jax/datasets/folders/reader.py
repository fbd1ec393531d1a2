"""The user's own images, in class folders or labelled by tables, with or without splits."""

import collections
import functools
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.datasets.decoding import has_further_pages
from anyway_jax.datasets.folders.class_folders import Layout
from anyway_jax.datasets.folders.layouts import read_layout, read_lists
from anyway_jax.datasets.names import some
from anyway_jax.datasets.pictures import Recipe
from anyway_jax.datasets.selection import Reader, Request, Selection, count_images, divide
from anyway_jax.datasets.splitting import SPLITS, split_named
from anyway_jax.datasets.tree import Listing, Member, stream_members
from anyway_jax.errors import InputError

_SHOWN = 5


def duplicate_notes(chosen: Sequence[Member], everything: Sequence[Member]) -> list[str]:
    """Reports the `chosen` files that occur more than once in `everything`, which includes them."""
    counts = collections.Counter(member.size for member in everything)
    sizes = {member.size for member in chosen if counts[member.size] > 1}
    suspects = [member for member in everything if member.size in sizes]
    first: dict[bytes, int] = {}
    twins: dict[int, list[int]] = {}
    for index, source in stream_members(suspects):
        if (digest := _digest(source)) and (twin := first.setdefault(digest, index)) != index:
            twins.setdefault(twin, [twin]).append(index)
    ours = set(chosen) if twins else set()
    sets = [[suspects[index] for index in sorted(indices)] for indices in twins.values()]
    lines = sorted(" = ".join(map(str, files[:3])) for files in sets if ours.intersection(files))
    if not lines:
        return []
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    heading = "Exact duplicates inflate accuracy. Keep one file of each:"
    return ["\n  ".join([heading, *lines[:_SHOWN], *more])]


def _digest(source: Path | bytes) -> bytes | None:
    try:
        return hashlib.sha256(source if isinstance(source, bytes) else source.read_bytes()).digest()
    except OSError:  # Decoding reports it, if the split needs it.
        return None


def _select(request: Request) -> Selection:
    root = request.tree.root
    layout = _read(request)
    _require_usable(request, layout)
    groups = divide(request, layout.parts, lambda member: "/".join(member.path[layout.start :]))
    classes, images = len(groups), count_images(groups)
    counts = f"{classes:,} class{'es' * (classes != 1)} and {images:,} image{'s' * (images != 1)}"
    notes = [f"Read {root} {layout.reading}: {request.split} has {counts}.", *layout.notes]
    chosen = [image for group in groups for image in group.items]
    notes += duplicate_notes(
        chosen,
        [image for part in layout.parts.values() for group in part for image in group.items],
    )
    if paged := _with_further_pages(chosen):
        notes.append(f"Only the first page is used of these TIFFs of several: {some(paged)}.")
    if layout.strays:
        notes.append(f"Left out images that are in no class: {some([*map(str, layout.strays)])}.")
    if layout.places and request.split not in layout.parts:
        notes.append(f"There are no {request.split} classes, so that split is taken out of train.")
    return Selection(groups, notes=notes, listed_superclasses=layout.superclasses)


def _read(request: Request) -> Layout:
    listing, root = request.tree.scan(_use_archive), request.tree.root
    if request.table is None:
        objection = functools.partial(_shared_classes, request)
        return read_layout(listing, root, superclasses=True, objection=objection)
    table = Member((), request.table, 0, str(root / request.table))
    return read_lists({table: None}, listing.members, root, {})


def _with_further_pages(images: list[Member]) -> list[str]:
    tiffs = [image for image in images if image.name.lower().endswith((".tif", ".tiff"))]
    found = ((tiffs[index], source) for index, source in stream_members(tiffs))
    return [str(tiff) for tiff, source in found if has_further_pages(source)]


def _use_archive(stem: str, unpacked: Listing) -> bool:
    """Beside class folders, an archive is more likely a backup than a class."""
    return split_named(stem) is not None or not any(
        member.folder and member.is_image for member in unpacked.members
    )


def _require_usable(request: Request, layout: Layout) -> None:
    root = request.tree.root
    if not layout.parts:
        raise InputError(
            f"{root} has no class folders with images, and no table of labels. Set data.dir to a "
            "folder that holds one folder of images for each class, or train.csv, val.csv and "
            "test.csv with the columns path and label."
        )
    if layout.empty:
        names = ["/".join(folder[layout.start - bool(layout.places) :]) for folder in layout.empty]
        raise InputError(
            f"In {root}, these class folders hold no images: {some(names, 10)}. "
            "Add images to them, or remove them."
        )
    if layout.missing:
        raise InputError(
            f"The lists in {root} name images that it lacks: {some(layout.missing)}. "
            "Add the images, or remove their rows."
        )
    if shared := _shared_classes(request, layout):
        raise InputError(f"In {root}, {shared}")


def _shared_classes(request: Request, layout: Layout) -> str | None:
    """Why the splits cannot serve a split by class, if they cannot."""
    parts = [(split, layout.parts[split]) for split in SPLITS if split in layout.parts]
    for (one, ours), (other, theirs) in itertools.combinations(parts, 2):
        shared = {group.name for group in ours} & {group.name for group in theirs}
        if shared and request.split_by == "class":
            return (
                f"{one} and {other} share the classes {some(shared)}, but a few-shot test needs "
                "unseen classes. Give data.dir only one of these splits, to divide its classes, "
                "or set data.split_by=image to keep the splits as they are."
            )
    return None


FOLDER = Reader(
    select=_select,
    recipe=Recipe(size=84, channels=3),
    splits_by=("class", "image"),
)
