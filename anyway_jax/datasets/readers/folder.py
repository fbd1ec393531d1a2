"""Any tree of class folders, with or without train, val and test folders above them."""

import collections
import dataclasses
import itertools
from collections.abc import Collection

from anyway_jax.datasets.preprocessing import Recipe
from anyway_jax.datasets.readers.dividing import divide
from anyway_jax.datasets.readers.duplicates import duplicate_notes
from anyway_jax.datasets.readers.reader import Reader
from anyway_jax.datasets.selection import Group, Request, Selection, some
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tree import Folder, Listing, Member
from anyway_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class _Layout:
    """Where the classes are.

    Attributes:
        roots: The folders that hold class folders, each with its split.
        depth: 1 for `class/`, 2 for `super-class/class/`.
    """

    roots: dict[Folder, str]
    depth: int

    @property
    def start(self) -> int:
        """How many folders lie above the classes."""
        return len(next(iter(self.roots)))

    @property
    def has_splits(self) -> bool:
        """Whether the classes lie in folders that are named for splits."""
        return any(root and split_named(root[-1]) for root in self.roots)

    def place(self, folder: Folder) -> tuple[str, Folder] | None:
        """The split and the class that a folder is or lies in, if any."""
        start = self.start
        if folder[:start] not in self.roots or len(folder) < start + self.depth:
            return None
        return self.roots[folder[:start]], folder[start : start + self.depth]


def _select(request: Request) -> Selection:
    listing = request.tree.scan(_use_archive)
    images = [member for member in listing.members if member.is_image]
    filled = {member.folder for member in images if member.folder}
    if not filled:
        raise InputError(
            f"{request.tree.root} has no class folders with images. "
            "Set data.dir to a folder that holds one folder of images for each class."
        )
    layout = _find_layout(filled)
    _require_no_empty_class(request, layout, listing.folders, filled)
    parts, strays = _group(layout, images)
    if request.split_by == "class":
        _require_disjoint(request, parts)
    groups = divide(request, parts, lambda m: "/".join((*m.folder[layout.start :], m.name)))
    notes = duplicate_notes(
        [image for group in groups for image in group.items],
        [image for part in parts.values() for group in part for image in group.items],
    )
    if strays:
        notes.append(f"Left out images that lie in no class folder: {some(strays)}.")
    if layout.has_splits and request.split not in parts:
        notes.append(f"There are no {request.split} images, so that split is taken out of train.")
    if layout.depth == 2:
        notes.append(f"Reading {request.tree.root} as super-class/class/image.")
    return Selection(groups, notes=notes)


def _use_archive(stem: str, unpacked: Listing) -> bool:
    """Beside class folders, an archive is more likely a backup than a class."""
    return split_named(stem) is not None or not any(
        member.folder and member.is_image for member in unpacked.members
    )


def _find_layout(filled: Collection[Folder]) -> _Layout:
    """Reads the layout from the folders that hold images, passing through wrapping folders."""
    root: Folder = ()
    while True:
        below = [folder[len(root) :] for folder in filled if len(folder) > len(root)]
        tops = {folder[0] for folder in below}
        nested = {folder[0] for folder in below if len(folder) > 1}
        splits = {top: split for top in sorted(nested) if (split := split_named(top))}
        # A lone "train" among other folders is a class: the vehicle.
        if len(splits) > 1 or (splits and all(map(split_named, tops))):
            roots = {(*root, top): split for top, split in splits.items()}
            classes = [folder[1:] for folder in below if folder[0] in splits and folder[1:]]
            return _Layout(roots, _depth(classes))
        if len(tops) > 1 or not nested:
            return _Layout({root: "train"}, _depth(below))
        root += tuple(tops)


def _depth(folders: Collection[Folder]) -> int:
    """Folders within a class belong to it, unless every image lies exactly two folders down."""
    return 2 if all(len(folder) == 2 for folder in folders) else 1


def _group(
    layout: _Layout, images: list[Member]
) -> tuple[dict[str, list[Group[Member]]], list[str]]:
    classes: dict[tuple[str, Folder], list[Member]] = collections.defaultdict(list)
    strays: list[str] = []
    for folder, members in itertools.groupby(images, lambda member: member.folder):
        if place := layout.place(folder):
            classes[place] += members
        else:
            strays += map(str, members)
    parts = collections.defaultdict(list)
    for (split, path), items in classes.items():
        parts[split].append(Group("/".join(path), items, path[0] if len(path) == 2 else None))
    return dict(parts), strays


def _require_no_empty_class(
    request: Request, layout: _Layout, folders: set[Folder], filled: set[Folder]
) -> None:
    first, end = layout.start - layout.has_splits, layout.start + layout.depth
    used = {folder[:length] for folder in filled for length in (end - 1, end)}
    empty = {
        "/".join(folder[first:end])
        for folder in folders
        if any(folder[: len(root)] == root and folder != root for root in layout.roots)
        and folder[:end] not in used
    }
    if empty:
        raise InputError(
            f"In {request.tree.root}, these class folders hold no images: {some(empty, 10)}. "
            "Add images to them, or remove them."
        )


def _require_disjoint(request: Request, parts: dict[str, list[Group[Member]]]) -> None:
    for (one, ours), (other, theirs) in itertools.combinations(parts.items(), 2):
        if shared := {group.name for group in ours} & {group.name for group in theirs}:
            raise InputError(
                f"In {request.tree.root}, {one} and {other} share the classes {some(shared)}, "
                "but a few-shot test needs unseen classes. Point data.dir at one of these folders "
                "to split its classes, or set data.split_by=image to keep the folders as they are."
            )


FOLDER = Reader(select=_select, recipe=Recipe(size=84, channels=3), splits_by=("class", "image"))
