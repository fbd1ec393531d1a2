"""Finding the file that a table's cell names.

A cell may lack the folders or the ending, or hold a path from another machine. So a cell and a
file match by the end of their paths, and the whole table decides how much of a path may differ.

A path starts at the table's folder. If the images are not there, they are looked for in the folders
below it, or in `fit`'s `--images`. A name that fits several files is refused, unless something
settles it, as the name train.csv does for train_images/.
"""

import collections
import re
import unicodedata
import urllib.parse
from collections.abc import Callable, Sequence
from pathlib import Path

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.datasets.names import composed, some
from anyway_jax.datasets.splitting import split_in
from anyway_jax.datasets.tree import Member, Tree
from anyway_jax.errors import InputError
from anyway_jax.storage import visible

Parts = tuple[str, ...]

_UPLOAD = re.compile(r"^/data/upload/(?:\d+/)?[0-9a-f]{8}-")  # Label Studio renames what it stores.
_SEARCH_DEPTH = 4


def locate(cells: Sequence[str], table: Path, images: Path | None, *, search: bool) -> list[Path]:
    """The file on disk for each cell. Where there is none, the likeliest path, for a message.

    Args:
        cells: A relative path starts at `images`, or else at the table's or the working folder.
        table: The file that they are from.
        images: The folder that holds the images at any depth, if the user has named one.
        search: Whether to look below the table's folder when most cells lead nowhere.
    """
    if images is not None and not visible(images).is_dir():
        raise InputError(f"--images is {images}, which is not a folder. Check the path.")
    home = images or table.parent
    bases = [images] if images else [table.parent, Path()]
    found = [_as_written(cell, bases) for cell in cells]
    lost = found.count(None)
    if lost and (images or (search and 2 * lost > len(cells))):
        listing = Tree(home).unpacked(lambda *_: None, depth=None if images else _SEARCH_DEPTH)
        matches = members_named(cells, listing.members, (table.name,), str(table))
        searched = [Path(members[0].host) if members else None for members in matches]
        # Under --images, a path that leads out of that folder is only the second choice.
        pairs = zip(*((searched, found) if images else (found, searched)), strict=True)
        found = [first or second for first, second in pairs]
    return [path or home / cell.replace("\\", "/") for path, cell in zip(found, cells, strict=True)]


def locate_folders(cells: Sequence[str], table: Path, images: Path | None) -> list[list[Path]]:
    """The images on disk in the folder that each cell names, at or below `images` or the table."""
    members = Tree(images or table.parent).unpacked(lambda *_: None).members
    found = members_named(cells, members, (table.name,), str(table), folders=True)
    return [[Path(member.host) for member in contents] for contents in found]


def _as_written(cell: str, bases: list[Path]) -> Path | None:
    slashed = cell.replace("\\", "/")
    spellings = [slashed, cell, composed(slashed), unicodedata.normalize("NFD", slashed)]
    spellings.append(urllib.parse.unquote(slashed, errors="surrogateescape"))
    paths = [base / name for base in bases for name in dict.fromkeys(spellings)]
    if slashed.startswith("~/"):
        paths.append(Path(slashed).expanduser())
    return next(filter(_is_file, paths), None)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # Too long for a name, or in a folder that is closed to us.
        return False


def members_named(
    cells: Sequence[str],
    members: Sequence[Member],
    table: Parts,
    name: str,
    *,
    folders: bool = False,
) -> list[list[Member]]:
    """For each cell, the image that it names, or none.

    Args:
        cells: Paths as the table spells them.
        members: The files to choose from.
        table: The table's own path, from the same root.
        name: What messages call the table.
        folders: Whether a cell names a folder, and stands for all the images in it.

    Raises:
        InputError: Several files fit a cell equally well.
    """
    contents: dict[Parts, list[Member]] = collections.defaultdict(list)
    for image in (member for member in members if member.is_image):
        for length in range(1, len(image.path)) if folders else [len(image.path)]:
            contents[image.path[:length]].append(image)
    paths = list(contents)
    return [[] if n is None else contents[paths[n]] for n in _match(cells, paths, table, name)]


def _match(
    cells: Sequence[str], files: Sequence[Parts], table: Parts, name: str
) -> list[int | None]:
    index = collections.defaultdict(list)
    for number, file in enumerate(files):
        key = _key(file)
        for start in range(len(key)):
            index[key[start:]].append(number)

    def longest(cell: str) -> tuple[Parts, int, list[int]]:
        """The cell's path, how many of its folders had to be dropped, and the files that fit."""
        decoded = urllib.parse.unquote(cell.replace("?d=", ""), errors="surrogateescape")
        for path in map(_parts, dict.fromkeys((cell, decoded, _UPLOAD.sub("", decoded)))):
            key = _key(path)
            for dropped in range(len(key)):
                if key[dropped:] in index:
                    return path, dropped, index[key[dropped:]]
        return (), 0, []

    fits = [longest(cell) for cell in cells]
    # Where the other rows' cat/1.jpg is found whole, a missing dog/1.jpg is not cat/1.jpg.
    drops = collections.Counter(dropped for _, dropped, found in fits if found)
    usual = min(drops, key=lambda dropped: (-drops[dropped], dropped), default=0)
    kept = [found if dropped <= usual else [] for _, dropped, found in fits]
    # A name that is listed twice may mean two photos, so the folder with all names is no sign then.
    is_each_once = len(set(cells)) == len(cells)
    homes = _folders_with_all([found for found in kept if found and is_each_once], files)
    chosen = [
        _closest(path, found, files, table, homes, name) if found else None
        for (path, _, _), found in zip(fits, kept, strict=True)
    ]
    owners: dict[int, Parts] = {}
    for (path, _, _), choice in zip(fits, chosen, strict=True):
        if choice is not None and _key(owners.setdefault(choice, path)) != _key(path):
            raise InputError(
                f"{name} lists {'/'.join(owners[choice])} and {'/'.join(path)}, but only "
                f"{'/'.join(files[choice])} is there. Put the images where the table says."
            )
    return chosen


def _parts(cell: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", composed(cell)) if part not in ("", ".", ".."))


def _key(path: Parts) -> Parts:
    """A path without its case and its image ending."""
    if path and is_image_name(path[-1]):
        path = (*path[:-1], path[-1].rpartition(".")[0])
    return tuple(part.casefold() for part in path)


def _folders_with_all(rows: list[list[int]], files: Sequence[Parts]) -> set[Parts]:
    """The folders that have a file for every row."""
    homes = {files[number][:-1] for found in rows[:1] for number in found}
    for found in rows:
        if homes:
            homes &= {files[number][:-1] for number in found}
    return homes


def _closest(
    path: Parts,
    found: list[int],
    files: Sequence[Parts],
    table: Parts,
    homes: set[Parts],
    name: str,
) -> int:
    """Narrows the files that fit by one sign after another."""
    if len(found) == 1:
        return found[0]
    split = split_in(table[-1].rpartition(".")[0])
    signs: list[Callable[[Parts], object]] = [
        lambda file: _key(file) == _key(table[:-1] + path),
        lambda file: file[-1] == path[-1],
        lambda file: split and split[0] in [s[0] for s in map(split_in, file[:-1]) if s],
        lambda file: "images" in _key(file)[-2:-1],
        lambda file: file[:-1] in homes,
        lambda file: len(file) < len(path) and _key(file) == _key(path)[-len(file) :],
    ]
    for sign in signs:
        found = [number for number in found if sign(files[number])] or found
        if len(found) == 1:
            return found[0]
    rivals = some(["/".join(files[number]) for number in found])
    raise InputError(
        f"{name} names {'/'.join(path)}, which could be {rivals}. "
        "Write the folders into the table, or name the right one with fit's --images."
    )
