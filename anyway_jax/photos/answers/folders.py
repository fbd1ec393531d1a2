"""Finding the images in a user's folders, and the labels that class folders give them."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from anyway_jax.datasets.decoding import is_clutter, is_image_name
from anyway_jax.datasets.folders.class_folders import Layout
from anyway_jax.datasets.folders.layouts import read_layout
from anyway_jax.datasets.names import as_label, composed, reading_order, some
from anyway_jax.datasets.selection import Group
from anyway_jax.datasets.tree import Listing, Member, Tree
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.images import file_key
from anyway_jax.photos.filing.record import copies_among, placed_among
from anyway_jax.storage import visible

_NOT_AN_IMAGE = "not an image"
_IN_NO_CLASS = "it is in no class folder"
_MOST_LISTED = 10

_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_TAKEOUT_YEAR = re.compile(r"(?:Ph|F)otos (?:from|von|de) (?:19|20)\d\d")
_TAKEOUT_OTHERS = ("Archive", "Bin", "Trash", "Failed Videos")


@dataclasses.dataclass
class Found:
    """The images among some files, and what was passed over. System clutter is in neither.

    Attributes:
        images: In the order of their paths.
        skipped: The reason for each file or folder that was not used.
        notes: For labelled images, a line on how the folder was read, and any warnings.
    """

    images: list[Path] = dataclasses.field(default_factory=list)
    skipped: dict[Path, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


def find_images(paths: Iterable[Path]) -> Found:
    """The given files, and the images at any depth in the given folders. Each path comes once.

    The copies in a sorted folder are no part of the pile around it.
    """
    found = Found()
    for path in paths:
        if visible(path).is_dir():
            files = [Path(member.host) for member in _in_order(_list(path, found).members)]
            copies = copies_among(files, path)
            for file in files:
                if file not in copies:
                    _add_file(file, found)
        elif not path.exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        else:
            _add_file(path, found)
    found.images = list({path.absolute(): path for path in found.images}.values())
    return found


def require_images(found: Found, paths: Iterable[Path], remedy: str) -> None:
    """Refuses a search that found no image, and says what it passed over."""
    if not found.images:
        seen = "".join(f" ({line})" for line in describe_skipped(found.skipped, ())[:1])
        raise InputError(f"There are no images in {', '.join(map(str, paths))}{seen}. {remedy}")


def find_labelled(
    folder: Path,
    *,
    but: Iterable[Path] = (),
    path_column: str | None = None,
    label_column: str | None = None,
    split: str = "train",
) -> tuple[Found, list[str]]:
    """The labelled images in a folder, and each one's label. Of several splits, one is used.

    Args:
        folder: Any layout that `data.name=folder` reads.
        but: Folders inside it that hold no labelled images, such as the unlabelled pile.
        path_column: The column of images, where tables in the folder give the labels.
        label_column: Likewise, the column of labels.
        split: Which one.
    """
    found = Found()
    listing, sorted_note = _without_sorted(_without(_list(folder, found), folder, but), folder)
    layout = read_layout(
        listing,
        folder,
        superclasses=False,
        objection=lambda _: "the class folders come first. Give fit a list itself to use it.",
        path_column=path_column,
        label_column=label_column,
    )
    if not layout.parts:
        raise InputError(
            f"{folder} has no class folders with images. Make one folder for each class, "
            f"as in {folder / 'cat' / '1.jpg'}, or give a CSV of paths and labels."
        )
    used = [split] if split in layout.parts else list(layout.parts)
    groups = [group for part in used for group in layout.parts[part]]
    heaps = _catch_alls(groups)
    labels = {m: as_label(g.name) for g in groups if g.name not in heaps for m in g.items}
    strays = [*layout.strays, *(m for g in groups if g.name in heaps for m in g.items)]
    members = _in_order(labels)
    found.images = [Path(member.host) for member in members]
    found.notes = [_summary(folder, layout, used), *sorted_note, *layout.notes]
    if heaps:
        found.notes.append(
            f"These are no classes, but hold the other folders' photos again: {some(heaps)}."
        )

    tables = {place for places in layout.places.values() for place in places}
    others = (m for m in _in_order(listing.members) if not m.is_image and m.path not in tables)
    for skipped, reason in (
        ((Path(member.host) for member in others), _NOT_AN_IMAGE),
        ((Path(member.host) for member in strays), _IN_NO_CLASS),
        ((folder.joinpath(*empty) for empty in layout.empty), "this class folder holds no images"),
        ((folder / lost for lost in layout.missing), "it is listed, but not there"),
    ):
        found.skipped = dict.fromkeys(skipped, reason) | found.skipped
    return found, [labels[member] for member in members]


def _summary(folder: Path, layout: Layout, used: list[str]) -> str:
    held_out = [
        str(folder.joinpath(*place))
        for split, places in layout.places.items()
        for place in places
        if split not in used
    ]
    rest = f" Only the {used[0]} split is used, not those in {', '.join(held_out)}." * bool(
        held_out
    )
    levels = " The upper folder is the class." if "<folder>" in layout.reading else ""
    return f"Read {folder} {layout.reading}.{levels}{rest}"


def describe_skipped(skipped: Mapping[Path, str], failures: Iterable[str]) -> list[str]:
    """A line for each. Many files of one other kind, such as sidecars or videos, share a line."""
    kinds = collections.defaultdict(list)
    for path, reason in skipped.items():
        kind = {_NOT_AN_IMAGE: path.suffix.lower(), _IN_NO_CLASS: None}.get(reason, path)
        kinds[kind].append(path)
    lines = []
    for kind, paths in kinds.items():
        if len(paths) > _MOST_LISTED:
            others = f"{len(paths) - 1:,} more {kind} files" if kind else f"{len(paths) - 1:,} more"
            lines.append(
                f"{paths[0]} and {others}: {'in no class' if kind is None else 'not images'}"
            )
        else:
            lines += [f"{path}: {skipped[path]}" for path in paths]
    return [*lines, *failures]


def _list(folder: Path, found: Found) -> Listing:
    """What cannot be looked at is added to `found.skipped`."""

    def skip(path: str, error: OSError) -> None:
        found.skipped[Path(path)] = str(error.strerror).lower()

    return Tree(folder).unpacked(skip)


def _in_order(members: Iterable[Member]) -> list[Member]:
    return sorted(members, key=lambda member: [reading_order(name) for name in member.path])


def _without(listing: Listing, root: Path, but: Iterable[Path]) -> Listing:
    inside = [path.resolve() for path in but if root.resolve() in path.resolve().parents]
    excluded = [tuple(map(composed, path.relative_to(root.resolve()).parts)) for path in inside]

    def is_kept(path: tuple[str, ...]) -> bool:
        return not any(path[: len(other)] == other for other in excluded)

    members = [member for member in listing.members if is_kept(member.path)]
    return Listing(members, set(filter(is_kept, listing.folders)))


def _without_sorted(listing: Listing, root: Path) -> tuple[Listing, list[str]]:
    """A sorting's guesses are no labels. Returns the rest, and a line on what was left out."""
    placed = placed_among(Path(member.host) for member in listing.members)
    members = [member for member in listing.members if Path(member.host) not in placed]
    count = sum(is_image_name(path.name) for path in placed)
    if count and not any(member.is_image for member in members):
        raise InputError(
            f"{root} holds only photos that a sorting put there, and its guesses are no labels. "
            "Move the right ones into class folders of your own, or correct its CSV."
        )

    def above(members: list[Member]) -> set[tuple[str, ...]]:
        return {one.folder[: end + 1] for one in members for end in range(len(one.folder))}

    note = f"Left out {count:,} photos that a sorting put there, since its guesses are no labels."
    emptied = above(listing.members) - above(members)
    return Listing(members, listing.folders - emptied), [note] * bool(count)


def _add_file(path: Path, found: Found) -> None:
    if is_image_name(path.name) and path.is_file():
        found.images.append(path)
    elif not is_clutter(path.name):
        found.skipped[path] = _NOT_AN_IMAGE


def _catch_alls(groups: Sequence[Group[Member]]) -> set[str]:
    """The folders that repeat the classes' photos without being classes, as an export's years do.

    Their contents tell, so that the export's language is no matter. Folders whose names differ
    only in a year count together. They are no class if they hold copies of most of the photos of
    two other folders, or for the years of a Takeout, of one.
    """
    contents, names = _contents(groups), {group.name for group in groups}
    found = set(filter(_TAKEOUT_YEAR.fullmatch, names))
    is_export = any("Takeout" in Path(m.host).absolute().parts for g in groups for m in g.items[:1])
    while widest := _widest({name: contents[name] for name in sorted(names - found)}, is_export):
        found |= widest
    if any(map(_YEAR.search, found)):
        found |= names.intersection(_TAKEOUT_OTHERS)
    return found if found != names else set()


def _contents(groups: Sequence[Group[Member]]) -> dict[str, set[object]]:
    """Each folder's photos. Only those as long as a file in another folder are read."""
    homes = collections.defaultdict(set)
    for group in groups:
        for member in group.items:
            homes[member.size].add(group.name)

    def identity(member: Member) -> object:
        with contextlib.suppress(InputError):  # Embedding reports it.
            if len(homes[member.size]) > 1:
                return file_key(Path(member.host), member.name)
        return member

    contents: dict[str, set[object]] = collections.defaultdict(set)
    for group in groups:
        contents[group.name].update(map(identity, group.items))
    return contents


def _widest(contents: dict[str, set[object]], is_export: bool) -> set[str]:
    """The folders of the family that repeats the most photos of others, if any one does."""
    families, homes = collections.defaultdict(set), collections.defaultdict(list)
    for name, photos in contents.items():
        families[_YEAR.sub("/", name)].add(name)
        for photo in photos:
            homes[photo].append(name)
    ranked = []
    for pattern, family in families.items():
        photos = set().union(*(contents[name] for name in family))
        held = collections.Counter(n for photo in photos for n in homes[photo] if n not in family)
        repeated = [count for name, count in held.items() if 2 * count > len(contents[name])]
        if len(repeated) > 1 or (is_export and pattern not in family and sum(repeated) > 2):
            ranked.append(((sum(repeated), len(photos), pattern not in family), family))
    ranked.sort(key=lambda one: one[0], reverse=True)
    is_clear = ranked and (len(ranked) == 1 or ranked[0][0] > ranked[1][0])
    return ranked[0][1] if is_clear else set()
