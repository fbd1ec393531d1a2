"""What a reader is asked, and what it answers: a split's classes, with their images undecoded.

Data that comes in fewer than three parts gets its other splits from `divide`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from anyway_jax.datasets.names import natural_order
from anyway_jax.datasets.pictures import Picture, Recipe
from anyway_jax.datasets.splitting import SPLITS, share_of_classes, share_of_images
from anyway_jax.datasets.tree import Member, Tree, stream_members
from anyway_jax.errors import InputError

Item = TypeVar("Item")
Fetch = Callable[[Sequence[Any]], Iterable[tuple[int, Picture]]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """One split of one data set. `table` is a file in the tree that is to give all the labels."""

    name: str
    split: str
    split_by: str
    seed: int
    tree: Tree
    table: str | None = None


@dataclasses.dataclass(frozen=True)
class Group(Generic[Item]):
    """A class. Its items are whatever lets the reader find each image again."""

    name: str
    items: Sequence[Item]
    superclass: str | None = None


def fetch_members(members: Sequence[Member]) -> Iterator[tuple[int, Picture]]:
    """The `Selection.fetch` of images that are files."""
    for index, source in stream_members(members):
        yield index, Picture(str(members[index]), source)


@dataclasses.dataclass(frozen=True)
class Selection:
    """The classes of one split.

    Attributes:
        groups: The classes, in their final order.
        fetch: Yields `(index, picture)` for each of the given items, in any order.
        notes: What the user should know about this copy; repeated at every load.
        listed_superclasses: By class name, those from a table. See `ImageSet.grouping`.
    """

    groups: Sequence[Group[Any]]
    fetch: Fetch = fetch_members
    notes: Sequence[str] = ()
    listed_superclasses: Mapping[str, str] = dataclasses.field(default_factory=dict)


def count_images(groups: Iterable[Group[Any]]) -> int:
    """The number of images in these classes."""
    return sum(len(group.items) for group in groups)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Remote:
    """An official archive: its name on disk, its address and its checksum."""

    name: str
    url: str
    sha256: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader:
    """A data set's rules.

    Attributes:
        select: Finds the classes of a split, and checks the copy by its contents.
        recipe: Its default preprocessing.
        splits_by: The values of `split_by` that it has a split for.
        remotes: Its official archives, if it can be downloaded.
        how_to_get: Otherwise, what the user must bring.
        made_from: A data set whose files serve for this one too.
        locate: Replaces the usual search for its files, given its name and `data.dir`.
        stamp: Replaces the digest of its files' state, when it has no files.
    """

    select: Callable[[Request], Selection]
    recipe: Recipe
    splits_by: tuple[str, ...] = ("class",)
    remotes: tuple[Remote, ...] = ()
    how_to_get: str = ""
    made_from: str | None = None
    locate: Callable[[str, Path | None], Path] | None = None
    stamp: Callable[[], str] | None = None


def pooled(parts: Mapping[str, Sequence[Group[Item]]]) -> dict[str, list[Group[Item]]]:
    """One part with all the images of each class, ready for a split by class."""
    merged: dict[str, Group[Item]] = {}
    for group in (group for part in parts.values() for group in part):
        earlier = merged[group.name].items if group.name in merged else ()
        merged[group.name] = dataclasses.replace(group, items=[*earlier, *group.items])
    return {"train": list(merged.values())}


def divide(
    request: Request, parts: Mapping[str, Sequence[Group[Item]]], key: Callable[[Item], str]
) -> list[Group[Item]]:
    """The classes of the requested split. A split that `parts` lacks is carved from train.

    Args:
        request: The split, and whether it is by class or by image.
        parts: The classes of each split that the data comes with.
        key: Names an image within its class, for the seeded choice of images.
    """
    source = request.split if request.split in parts else "train"
    if source not in parts:
        raise InputError(
            f"{request.tree.root} has no {request.split} split, only {' and '.join(parts)}. "
            "Add a train folder, or point data.dir at the class folders themselves."
        )
    groups = sorted(parts[source], key=lambda group: natural_order(group.name))
    held_out = [split for split in SPLITS if split not in parts]
    if source != "train" or not held_out:
        return groups
    if request.split_by == "class":
        names = [group.name for group in groups]
        chosen = set(share_of_classes(names, request.split, held_out=held_out, seed=request.seed))
        return [group for group in groups if group.name in chosen]
    return [
        dataclasses.replace(
            group,
            items=share_of_images(
                group.items, key, request.split, held_out=held_out, seed=request.seed
            ),
        )
        for group in groups
    ]
