"""How a tree of files holds its splits and classes: by its folders, or by tables that list them.

Where a tree has both, the lists count if there are two or more, no folders are named for splits,
and the lists can be used as they are. Otherwise a note says why they were not. Rival tables are
refused, as is an image that is listed in two classes or two splits.
"""

import collections
import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from anyway_jax.datasets.folders.class_folders import Layout, read_class_folders
from anyway_jax.datasets.folders.columns import NoLabelsError
from anyway_jax.datasets.folders.matching import members_named
from anyway_jax.datasets.folders.sheets import TABLE_ENDINGS, decode
from anyway_jax.datasets.folders.table import MAX_BYTES, Row, parse_table
from anyway_jax.datasets.names import clean_label, some
from anyway_jax.datasets.selection import Group
from anyway_jax.datasets.splitting import SPLITS, split_in
from anyway_jax.datasets.tree import Folder, Listing, Member, read_member
from anyway_jax.errors import InputError

# Folders such as images/ and masks/, or images_part_1/, hold files by kind and not by class.
_NO_CLASS = re.compile(r"(?<![a-z])(?:images|imgs)(?![a-z])", re.IGNORECASE)

# What Hugging Face and Roboflow, among others, call the table inside each split's folder.
_INNER_NAMES = ("metadata", "_classes", "labels", "annotations")
_SUPERCLASSES = ("supercategory", "superclass")

Lists = dict[Member, str | None]


def read_layout(
    listing: Listing,
    root: Path,
    *,
    superclasses: bool,
    objection: Callable[[Layout], str | None] = lambda _: None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> Layout:
    """Finds the splits and classes of a tree. `parts` is empty if nothing in it labels an image.

    Split folders win over lists. Lists of two or more splits win over plain class folders,
    and any table wins over folders that are named like heaps of images.

    Args:
        listing: The files of the tree.
        root: Where it is.
        superclasses: Whether images two folders down make the lower folder the class.
        objection: Given what the lists say, a reason to prefer the class folders, if there is one.
        path_column: The lists' column of images, if the user has chosen it.
        label_column: Likewise, their column of labels.

    Raises:
        InputError: The labels could only come from tables, and those are faulty or ambiguous.
    """
    columns = {"path_column": path_column, "label_column": label_column}
    folders = read_class_folders(listing, root, superclasses=superclasses)
    sets = find_lists(listing.members)
    if not folders.parts:
        return _by_tables(sets, listing, root, columns) or folders
    if not folders.places and any(
        _NO_CLASS.search(g.name) for g in folders.parts["train"] if not g.superclass
    ):
        with contextlib.suppress(InputError):
            if by_tables := _by_tables(sets, listing, root, columns):
                return by_tables
    beside = [table for table in find_tables(listing.members) if len(table.folder) <= folders.start]
    unused = list(sets[0]) if sets else beside
    if not unused:
        return folders
    if folders.places or not sets or len(set(sets[0].values())) < 2:
        reason: str | None = "the class folders come first."
    else:
        try:
            listed = read_lists(_only(sets, root), listing.members, root, columns)
        except InputError as error:
            reason = str(error)
        else:
            if (reason := objection(listed)) is None:
                return listed
    names = some(["/".join(table.path) for table in unused])
    return dataclasses.replace(folders, notes=[*folders.notes, f"Not using {names}: {reason}"])


def _by_tables(
    sets: list[Lists], listing: Listing, root: Path, columns: Mapping[str, str | None]
) -> Layout | None:
    if sets:
        return read_lists(_only(sets, root), listing.members, root, columns)
    layouts, errors = {}, []
    for table in find_tables(listing.members):
        try:
            layouts["/".join(table.path)] = read_lists(
                {table: None}, listing.members, root, columns
            )
        except InputError as error:
            errors.append(error)
    if len(layouts) > 1:
        raise _rivals(root, list(layouts))
    if errors and not layouts:
        raise errors[0]
    return next(iter(layouts.values()), None)


def _only(sets: list[Lists], root: Path) -> Lists:
    """The fullest set. Copies in another format may lie beside it, but no rival division."""

    def kind(lists: Lists) -> tuple[int, str]:
        return len(set(lists.values())), next(iter(lists)).name.lower().rpartition(".")[2]

    rivals = [lists for lists in sets if kind(lists) == kind(sets[0])]
    if len(rivals) > 1:
        raise _rivals(root, ["/".join(next(iter(lists)).path) for lists in rivals])
    return sets[0]


def _rivals(root: Path, names: list[str]) -> InputError:
    return InputError(
        f"{root} has several tables that could give its labels: {some(names)}. "
        "Give the right table itself in place of the folder, or move the others away."
    )


def find_lists(members: Sequence[Member]) -> list[Lists]:
    """The sets of tables that could be the splits, with the split of each, the fullest first.

    The tables of a set differ only in the name of the split, as train.csv and test.csv do.
    """
    sets: dict[tuple[str, ...], Lists] = collections.defaultdict(dict)
    for member in _tables(members):
        stem, _, ending = member.name.lower().rpartition(".")
        if found := split_in(member.name.rpartition(".")[0]):
            sets[(*member.folder, found[1], ending)][member] = found[0]
        elif stem in _INNER_NAMES and member.folder and (found := split_in(member.folder[-1])):
            sets[(*member.folder[:-1], found[1], stem, ending)][member] = found[0]
    ranked = sorted(sets, key=lambda key: TABLE_ENDINGS.index(f".{key[-1]}"))
    return sorted((sets[key] for key in ranked), key=lambda lists: -len(set(lists.values())))


def find_tables(members: Sequence[Member]) -> list[Member]:
    """The tables that could label the whole tree. Kaggle's sample submission is made up."""
    return [
        member
        for member in _tables(members)
        if not member.name.lower().endswith((".txt", ".json"))
        and "submission" not in member.name.lower()
    ]


def _tables(members: Sequence[Member]) -> list[Member]:
    """One that is named like an image describes that image alone."""
    tables = [m for m in members if m.name.lower().endswith(TABLE_ENDINGS) and m.size <= MAX_BYTES]
    stems = {m.name.rpartition(".")[0] for m in members if tables and m.is_image}
    return [table for table in tables if table.name.rpartition(".")[0] not in stems]


def read_lists(
    lists: Lists, members: Sequence[Member], root: Path, columns: Mapping[str, str | None]
) -> Layout:
    """Reads the tables. One without a split is all train, unless it has a column for the split.

    Args:
        lists: Each table with its split.
        members: The files of the tree.
        root: The tree.
        columns: The keywords of `parse_table` that the user has chosen.
    """
    images = [member for member in members if member.is_image]
    homes: dict[Member, tuple[str, str]] = {}
    places: dict[str, list[Folder]] = collections.defaultdict(list)
    parents: dict[str, set[str]] = collections.defaultdict(set)
    notes, missing, reading = [], [], ""
    tables = sorted(lists, key=lambda table: SPLITS.index(lists[table] or "train"))
    for table in tables:
        try:
            rows, of_folders, read, said = _read_rows(table, images, columns)
        except NoLabelsError:
            if lists[table] != "test" or not homes:
                raise
            notes.append(f"{table} is left out, since it has no column of labels.")
            continue
        notes, reading = notes + said, reading or read
        cells = [row.path for row in rows]
        named = members_named(cells, images, table.path, str(table), folders=of_folders)
        for row, found in zip(rows, named, strict=True):
            home = (row.split or lists[table] or "train", row.label)
            if row.label and not found:
                missing.append(row.path)
            for image in found if row.label else ():
                parents[row.label].add(_superclass(row))
                if homes.setdefault(image, home) != home:
                    raise InputError(
                        f"Line {row.line} of {table} lists {row.path} as {home[1]} in {home[0]}, "
                        f"but it is already {homes[image][1]} in {homes[image][0]}. Keep one row."
                    )
                if (row.split or lists[table]) and table.path not in places[home[0]]:
                    places[home[0]].append(table.path)
    names = ", ".join("/".join(table.path) for table in tables)
    if not homes:
        lost = f" It lacks {some(missing)}." if missing else ""
        raise InputError(f"{root} has none of the labelled images in {names}.{lost}")
    superclasses, said = _superclasses(parents, names)
    return Layout(
        parts=_parts(images, homes),
        superclasses=superclasses,
        places=dict(places),
        reading=f"by {names}, with {reading}",
        start=len(os.path.commonprefix([image.folder for image in homes])),  # noqa: RUF071
        strays=[image for image in images if image not in homes],
        missing=missing,
        notes=notes + said,
    )


def _superclass(row: Row) -> str:
    """Meta-Album writes NAN where a data set has none."""
    name = clean_label(next((row.cells[key] for key in _SUPERCLASSES if key in row.cells), ""))
    return "" if name == "NAN" else name


def _superclasses(parents: dict[str, set[str]], names: str) -> tuple[dict[str, str], list[str]]:
    """Each class's super-class, or else why there are none although the tables name some."""
    named = {label: found - {""} for label, found in parents.items()}
    if unclear := [label for label, found in named.items() if len(found) != 1]:
        note = f"{names} gives no super-classes, since these have none or several: {some(unclear)}."
        return {}, [note] if any(named.values()) else []
    return {label: found.pop() for label, found in named.items()}, []


def _read_rows(
    table: Member, images: list[Member], columns: Mapping[str, str | None]
) -> tuple[list[Row], bool, str, list[str]]:
    """The rows, whether they name folders, how they were read, and notes."""
    content = read_member(table)
    if table.name.lower().endswith(".txt"):
        lines = enumerate(map(str.strip, decode(content, str(table))[0].splitlines()), start=1)
        rows = [Row(number, line, line, None, {}) for number, line in lines if line]
        folders = {name for image in images for name in image.folder}
        if 2 * sum(row.path.rpartition("/")[2] in folders for row in rows) > len(rows):
            return rows, True, "a class folder on each line", []
    parsed = parse_table(
        content,
        str(table),
        path_column=columns.get("path_column"),
        label_column=columns.get("label_column"),
    )
    return parsed.rows, parsed.lists_folders, parsed.reading, parsed.notes


def _parts(
    images: list[Member], homes: dict[Member, tuple[str, str]]
) -> dict[str, list[Group[Member]]]:
    """A class's images are in the order of their paths, whatever the order of the rows."""
    classes = collections.defaultdict(list)
    for image in images:
        if image in homes:
            classes[homes[image]].append(image)
    parts = collections.defaultdict(list)
    for (split, label), items in classes.items():
        parts[split].append(Group(label, items))
    return dict(parts)
