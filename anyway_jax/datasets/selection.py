"""What a reader is asked, and what it answers: a split's classes, with their images undecoded."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from anyway_jax.datasets import torchmeta
from anyway_jax.datasets.names import some
from anyway_jax.datasets.preprocessing import Picture
from anyway_jax.datasets.tree import Member, Tree, stream_members
from anyway_jax.errors import InputError

Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """One split of one data set. `table` is a file in the tree that is to give all the labels."""

    name: str
    split: str
    split_by: str
    seed: int
    tree: Tree
    table: str | None = None

    def refusal(self, problem: str) -> InputError:
        """The error for a folder that does not hold the data set it is meant to."""
        root = self.tree.root
        hdf5 = [path.name for pattern in ("*.hdf5", "*.h5") for path in root.glob(pattern)]
        if unread := [name for name in hdf5 if not torchmeta.FILE_NAME.fullmatch(name)]:
            problem += (
                f". {some(unread)} is not read: of HDF5, only Torchmeta's <split>_data.hdf5 is"
            )
        return InputError(
            f"{root} is not a complete copy of {self.name}: {problem}. "
            "Replace it, or set data.name=folder to use class folders as they are."
        )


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
    fetch: Callable[[Sequence[Any]], Iterable[tuple[int, Picture]]] = fetch_members
    notes: Sequence[str] = ()
    listed_superclasses: Mapping[str, str] = dataclasses.field(default_factory=dict)


def by_class(
    members: Iterable[Member], class_of: Callable[[Member], str | None]
) -> dict[str, list[Member]]:
    """Groups images by class, in the order of their names. A second copy of a file is dropped."""
    classes: dict[str, dict[str, Member]] = collections.defaultdict(dict)
    for member in members:
        if member.is_image and (name := class_of(member)) is not None:
            classes[name].setdefault(member.name, member)
    return {name: [files[key] for key in sorted(files)] for name, files in classes.items()}


def require_classes(request: Request, found: Collection[str], expected: Iterable[str]) -> None:
    """Refuses a copy of a benchmark that lacks classes, since its results would not compare."""
    if missing := [name for name in expected if name not in found]:
        raise request.refusal(f"the {request.split} split has no images of {some(missing)}")


def count_images(groups: Iterable[Group[Any]]) -> int:
    """The number of images in these classes."""
    return sum(len(group.items) for group in groups)


def count_note(request: Request, count: int, published: int) -> list[str]:
    """Says so if a copy of a benchmark has more or fewer images than the published one."""
    if count == published:
        return []
    return [
        f"This copy of {request.name} gives {count} images where the published one gives "
        f"{published}. Results may not compare with published ones."
    ]
