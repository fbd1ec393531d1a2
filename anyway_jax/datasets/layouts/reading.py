"""The project's one reader of folder layouts: it chooses between the folders and the lists."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from anyway_jax.datasets.layouts.class_folders import read_class_folders
from anyway_jax.datasets.layouts.layout import Layout
from anyway_jax.datasets.layouts.split_lists import Lists, find_lists, find_tables, read_lists
from anyway_jax.datasets.names import some
from anyway_jax.datasets.tree import Listing
from anyway_jax.errors import InputError

# Folders such as images/ and masks/, or images_part_1/, hold files by kind and not by class.
_NO_CLASS = re.compile(r"(?<![a-z])(?:images|imgs)(?![a-z])", re.IGNORECASE)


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
