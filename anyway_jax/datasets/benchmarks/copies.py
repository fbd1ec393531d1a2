"""Checking a copy of a benchmark, whatever its form, against the published one.

The published split decides where a class goes, whichever folder it lies in. A copy that lacks a
class is refused. One with another number of images gets a note, as do split lists that lie beside
it and decide nothing.
"""

import collections
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from typing import Any

from anyway_jax.datasets.archives import TORCHMETA_FILE
from anyway_jax.datasets.folders.layouts import find_lists
from anyway_jax.datasets.names import some
from anyway_jax.datasets.selection import (
    Fetch,
    Group,
    Request,
    Selection,
    count_images,
    fetch_members,
)
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tree import Member
from anyway_jax.errors import InputError


def files_of_split(request: Request) -> list[Member]:
    """Lists the files, but for those in archives that are named for another split."""
    return request.tree.scan(lambda stem, _: split_named(stem) in (None, request.split)).members


def named(members: Iterable[Member], *names: str) -> Member | None:
    """The first file with one of these lower-case names, in any folder."""
    return next((member for member in members if member.name.lower() in names), None)


def by_class(
    members: Iterable[Member], class_of: Callable[[Member], str | None]
) -> dict[str, list[Member]]:
    """Groups images by class, in the order of their names. A second copy of a file is dropped."""
    classes: dict[str, dict[str, Member]] = collections.defaultdict(dict)
    for member in members:
        if member.is_image and (name := class_of(member)) is not None:
            classes[name].setdefault(member.name, member)
    return {name: [files[key] for key in sorted(files)] for name, files in classes.items()}


def refusal(request: Request, problem: str) -> InputError:
    """The error for a folder that does not hold the data set it is meant to."""
    root = request.tree.root
    hdf5 = [path.name for pattern in ("*.hdf5", "*.h5") for path in root.glob(pattern)]
    if unread := [name for name in hdf5 if not TORCHMETA_FILE.fullmatch(name)]:
        problem += f". {some(unread)} is not read: of HDF5, only Torchmeta's <split>_data.hdf5 is"
    return InputError(
        f"{root} is not a complete copy of {request.name}: {problem}. "
        "Replace it, or set data.name=folder to use class folders as they are."
    )


def require_classes(request: Request, found: Collection[str], expected: Iterable[str]) -> None:
    """Refuses a copy that lacks classes, since its results would not compare."""
    if missing := [name for name in expected if name not in found]:
        raise refusal(request, f"the {request.split} split has no images of {some(missing)}")


def require_class_count(request: Request, file: object, found: Sized, expected: int) -> None:
    """The same for a file that does not give the classes their published names."""
    if len(found) != expected:
        raise refusal(request, f"{file} has {len(found)} classes instead of {expected}")


def compared(
    request: Request,
    members: Sequence[Member],
    groups: Sequence[Group[Any]],
    published: int,
    fetch: Fetch = fetch_members,
    *,
    count: int | None = None,
    used: Collection[Member] = (),
) -> Selection:
    """The selection, with notes on where this copy departs from the published one.

    Args:
        request: The data set and the split.
        members: The files of the copy.
        groups: The split's classes.
        published: How many images they should have.
        fetch: See `Selection`.
        count: The copy's own number, if `published` counts more than these classes.
        used: The split lists that were followed.
    """
    notes, count = [], count_images(groups) if count is None else count
    if count != published:
        notes.append(
            f"This copy of {request.name} gives {count} images where the published one gives "
            f"{published}. Results may not compare with published ones."
        )
    unused = [
        "/".join(table.path)
        for lists in find_lists(members)
        for table in lists
        # The benchmarks come with text files of their own, such as train_perfect_preds.txt.
        if table not in used and (len(lists) > 1 or not table.name.lower().endswith(".txt"))
    ]
    if unused:
        notes.append(
            f"Not using {some(unused)}: {request.name} keeps its own split. "
            "Set data.name=folder to go by the lists."
        )
    return Selection(groups, fetch, notes)
