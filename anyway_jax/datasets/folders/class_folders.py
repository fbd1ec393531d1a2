"""Trees in which folders say everything: wrappers, then splits, then classes.

Folders that only wrap the others, as in archive/train/train/<class>, are passed through. A split
may be called train, training, val, valid, validation, test or testing. Where at least two splits
are named alike, so may base, background, dev, novel, eval, evaluation and holdout, and longer names
such as training_set or seg_test. A lone "train" among other folders is a class.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from anyway_jax.datasets.selection import Group
from anyway_jax.datasets.splitting import SPLITS, split_in, split_named
from anyway_jax.datasets.tree import Folder, Listing, Member

_CONTAINER = re.compile(r"(all[ _-]?|jpeg)?(images?|imgs?)|data|files", re.IGNORECASE)
_UNSORTED = re.compile(r"unknown|unlabell?ed|unsorted|(single_)?pred(ict(ions?)?)?", re.IGNORECASE)

Roots = dict[Folder, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The classes in a tree, and what is in none.

    Attributes:
        parts: The classes of each split. A tree without splits has "train" alone.
        places: Where each split was found, if the tree has splits.
        reading: How the tree was read, as a phrase that follows "Read <tree>".
        start: How many folders lie above the classes of train.
        strays: The images that belong to no class.
        superclasses: Each class's, where a table's column gives them.
        empty: The class folders that hold no images.
        missing: The images that a list names, but the tree lacks.
        notes: What else the user should hear.
    """

    parts: dict[str, list[Group[Member]]]
    places: dict[str, list[Folder]]
    reading: str
    start: int
    strays: list[Member]
    superclasses: dict[str, str] = dataclasses.field(default_factory=dict)
    empty: list[Folder] = dataclasses.field(default_factory=list)
    missing: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def read_class_folders(listing: Listing, root: Path, *, superclasses: bool) -> Layout:
    """Reads the folders alone. `parts` is empty if none of them is a class."""
    images = [member for member in listing.members if member.is_image]
    filled = {member.folder for member in images if member.folder}
    top, splits = _find_splits(filled)
    unsorted = [folder for folder in splits if _is_unsorted(folder, filled)]
    roots = {
        _unwrapped(folder, filled, superclasses): split
        for folder, split in splits.items()
        if folder not in unsorted
    }
    if not splits and not _is_one_heap(_below(top, filled)):
        roots = {top: "train"}
    classes = [folder for place in roots for folder in _below(place, filled) if folder]
    # Tiny ImageNet has train/<class>/images beside val/images, which shows what "images" is.
    heaps = {folder for place in unsorted for folder in _below(place, filled)}
    two_levels = bool(classes) and all(len(c) == 2 and c[1:] not in heaps for c in classes)
    depth = 2 if two_levels and superclasses else 1

    parts, strays = _group(roots, depth, images)
    notes = [
        f"{root.joinpath(*folder)} is unsorted: it has no class folders, so it is left out."
        for folder in sorted(unsorted)
    ]
    places = {split: [r for r in roots if roots[r] == split] for split in SPLITS if split in parts}
    above = ["/".join(place) for split in places for place in places[split]]
    inside = (
        "<super-class>/<class>" if depth == 2 else "<class>/<folder>" if two_levels else "<class>"
    )
    prefix = f"{{{','.join(above)}}}" if len(above) > 1 else "".join(above)
    return Layout(
        parts=parts,
        places=places if splits else {},
        reading=f"as {prefix}/{inside}/<image>" if prefix else f"as {inside}/<image>",
        start=min(map(len, places.get("train") or roots or [top])),
        strays=strays,
        empty=_empty_classes(roots, depth, listing.folders, filled),
        notes=notes,
    )


def _below(root: Folder, folders: Collection[Folder]) -> set[Folder]:
    return {folder[len(root) :] for folder in folders if folder[: len(root)] == root}


def _find_splits(filled: Collection[Folder]) -> tuple[Folder, Roots]:
    """Passes through wrapping folders, to the one that holds the splits or the classes."""
    root: Folder = ()
    while True:
        children: dict[str, set[str]] = collections.defaultdict(set)
        for folder in _below(root, filled) - {()}:
            children[folder[0]].update(folder[1:2])
        if splits := _split_folders(children):
            return root, {(*root, name): split for name, split in splits.items()}
        if len(children) != 1 or not any(children.values()):
            return root, {}
        root += tuple(children)


def _split_folders(children: Mapping[str, set[str]]) -> dict[str, str]:
    """Which of these folders are splits, given the folders in each. Empty if they are classes."""
    exact = {name: split for name in children if (split := split_named(name))}
    loose = {name: found for name in children if (found := split_in(name))}
    others = {}
    for name, (split, rest) in loose.items():
        # "steam train" is a class, unless "steam test" or its own contents say otherwise.
        paired = any(s != split and (r == rest or rest.isdigit()) for s, r in loose.values())
        twinned = any(len(children[name] & children[n]) > 1 for n in loose if loose[n][0] != split)
        if split == "test" and split in exact.values() and "eval" in name.lower():
            split = "val"
        if name not in exact and split not in exact.values() and (paired or twinned):
            others[name] = split
    splits = exact | (others if 2 * (len(exact) + len(others)) >= len(children) else {})
    sorted_splits = [name for name in splits if children[name]]
    # A lone "train" among other folders is a class: the vehicle.
    alone = all(name in splits or _UNSORTED.fullmatch(name) for name in children)
    return dict(sorted(splits.items())) if len(sorted_splits) > 1 or alone else {}


def _is_one_heap(folders: Collection[Folder]) -> bool:
    return all(len(folder) == 1 and _CONTAINER.fullmatch(folder[0]) for folder in folders if folder)


def _is_unsorted(split: Folder, filled: Collection[Folder]) -> bool:
    """Whether a split's images lie directly in it, or all in one folder that is no class."""
    inner = _below(split, filled) - {()}
    return len(inner) < 2 and all(
        _CONTAINER.fullmatch(name) or _UNSORTED.fullmatch(name) or _repeats(split, name)
        for folder in inner
        for name in folder
    )


def _repeats(split: Folder, name: str) -> bool:
    """Whether a folder within a split only names that split again."""
    outer, inner = split_in(split[-1]), split_in(name)
    if outer is None or inner is None or inner[0] != outer[0]:
        return False
    return inner[1] in (outer[1], "") or inner[1].isdigit()


def _unwrapped(split: Folder, filled: Collection[Folder], superclasses: bool) -> Folder:
    """An archive that is unpacked into a folder of its own name gives train/train/<class>."""
    while len(tops := {folder[0] for folder in _below(split, filled) if folder}) == 1:
        (name,) = tops
        if not _repeats(split, name) and (superclasses or not _CONTAINER.fullmatch(name)):
            break
        split += (name,)
    return split


def _group(
    roots: Roots, depth: int, images: list[Member]
) -> tuple[dict[str, list[Group[Member]]], list[Member]]:
    classes: dict[tuple[str, Folder], list[Member]] = collections.defaultdict(list)
    strays: list[Member] = []
    for folder, members in itertools.groupby(images, lambda member: member.folder):
        root = _root_of(folder, roots)
        if root is None or len(folder) < len(root) + depth:
            strays += members
        else:
            classes[roots[root], folder[len(root) : len(root) + depth]] += members
    parts = collections.defaultdict(list)
    for (split, path), items in classes.items():
        parts[split].append(Group("/".join(path), items, path[0] if len(path) == 2 else None))
    return dict(parts), strays


def _root_of(folder: Folder, roots: Roots) -> Folder | None:
    return next((root for root in roots if folder[: len(root)] == root), None)


def _empty_classes(
    roots: Roots, depth: int, folders: set[Folder], filled: set[Folder]
) -> list[Folder]:
    used = {folder[:length] for folder in filled for length in range(len(folder) + 1)}
    inside = ((folder, _root_of(folder, roots)) for folder in folders)
    return sorted({f[: len(root) + depth] for f, root in inside if root is not None} - used)
