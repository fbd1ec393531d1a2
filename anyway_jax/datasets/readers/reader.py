"""What the project knows about a data set."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path

from anyway_jax.datasets.downloading import Remote
from anyway_jax.datasets.layouts.split_lists import find_lists
from anyway_jax.datasets.names import some
from anyway_jax.datasets.preprocessing import Recipe
from anyway_jax.datasets.selection import Request, Selection
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tree import Listing, Member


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


def scan_for_split(request: Request) -> Listing:
    """Lists the files, but for those in archives that are named for another split."""
    return request.tree.scan(lambda stem, _: split_named(stem) in (None, request.split))


def unused_lists(
    request: Request, members: list[Member], used: Collection[Member] = ()
) -> list[str]:
    """Says so if split lists lie beside a benchmark, whose published split overrules them."""
    names = [
        "/".join(table.path)
        for lists in find_lists(members)
        for table in lists
        # The benchmarks come with text files of their own, such as train_perfect_preds.txt.
        if table not in used and (len(lists) > 1 or not table.name.lower().endswith(".txt"))
    ]
    if not names:
        return []
    return [
        f"Not using {some(names)}: {request.name} keeps its own split. "
        "Set data.name=folder to go by the lists."
    ]
