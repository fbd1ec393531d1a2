"""Trees in which tables say which images, or which folders, belong to each split and class."""

import collections
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyway_jax.datasets.layouts.layout import Layout
from anyway_jax.datasets.names import clean_label, some
from anyway_jax.datasets.selection import Group
from anyway_jax.datasets.splitting import SPLITS, split_in
from anyway_jax.datasets.tables.columns import NoLabelsError
from anyway_jax.datasets.tables.matching import members_named
from anyway_jax.datasets.tables.sheets import TABLE_ENDINGS, decode
from anyway_jax.datasets.tables.table import MAX_BYTES, Row, parse_table
from anyway_jax.datasets.tree import Member, read_member
from anyway_jax.datasets.walking import Folder
from anyway_jax.errors import InputError

# What Hugging Face and Roboflow, among others, call the table inside each split's folder.
_INNER_NAMES = ("metadata", "_classes", "labels", "annotations")
_SUPERCLASSES = ("supercategory", "superclass")

Lists = dict[Member, str | None]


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
