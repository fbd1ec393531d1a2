"""Finding a table's header, and which of its columns hold the images and the labels."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from anyway_jax.datasets.folders.sheets import Line, Sheet
from anyway_jax.datasets.names import composed
from anyway_jax.datasets.splitting import split_named
from anyway_jax.errors import InputError, unknown_name

# Headers as `plain` spells them. Of those for paths and labels, an earlier one wins.
_PATHS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "photo", "picture"),
    *("imagename", "imagefile", "imgpath", "img", "fname", "imageid", "imgid", "folder"),
)
_FOLDERS = (
    *("relativepath", "relpath", "subfolder", "subdirectory", "subdir", "directory", "dir"),
    *("dirname", "dirpath", "directoryname", "folderpath", "foldername", "folder", "parentfolder"),
    *("imagefolder", "imagedir", "imgdir", "path", "filepath", "imagepath"),
)
_IDS = ("id", "name", "idcode")
_LABELS = ("label", "class", "category", "classname", "labels")
_LIKELY_LABELS = ("choice", "species", "breed", "target", "diagnosis", "tag", "tags", "labelname")
_ROW_NUMBERS = ("", "unnamed0", "index")
_SPLITS = ("split", "set", "subset", "partition", "phase", "fold", "dataset", "usage")
_TICK = re.compile(r"1(?:[.,]0*)?(?:e\+?0+)?|true", re.IGNORECASE)
_NO_TICK = re.compile(r"0(?:[.,]0*)?(?:e\+?0+)?|false|n/?a|nan|", re.IGNORECASE)
_ROWS_BEFORE_HEADER = 30

IsFile = Callable[[str], bool]


class NoLabelsError(InputError):
    """A table in which no column is clearly the labels, such as a competition's test list."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wanted:
    """What the caller knows about a table.

    Attributes:
        path: The column of images, by its name or its number from 1, or None to find it.
        label: Likewise, the column of labels.
        preferred: A name that makes a column the labels, ahead of the usual names.
        is_file: Whether a cell, by its looks, names an image.
    """

    path: str | None
    label: str | None
    preferred: str | None
    is_file: IsFile


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns:
    """How a table is laid out.

    Attributes:
        sheet: The rows below the header.
        names: The header. Without one, the columns are named by their numbers from 1.
        path: The column of images.
        folder: The column of their folders, if that is another.
        labels: The column of labels, or else a column of 0 and 1 for each class.
        split: A column that says train, val or test, if there is one.
    """

    sheet: Sheet
    names: list[str]
    path: int
    folder: int | None
    labels: list[int]
    split: int | None


def plain(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", composed(header)).casefold()


def tick(cell: str) -> bool | None:
    """Whether a cell in a class's own column puts the image in it; None if it is not 0 or 1."""
    return True if _TICK.fullmatch(cell) else False if _NO_TICK.fullmatch(cell) else None


def find_columns(sheets: Sequence[Sheet], name: str, wanted: Wanted) -> Columns:
    """Lays out the sheet that is most clearly a table of images, and refuses to guess."""
    sheet, names = _find_header(sheets, name, wanted)
    body = [cells for _, cells in sheet.lines if cells[: len(names)] != names]
    body = [cells for cells in body if any(map(wanted.is_file, cells))] or body
    values = [[row[n] for row in body if n < len(row) and row[n]] for n in range(len(names))]
    if wanted.path is not None:
        path = _named(wanted.path, names, "--path-column")
    else:
        path = _path_column(names, values, name, wanted.is_file)
    others = {n: cells for n, cells in enumerate(values) if n != path}
    no_files = [n for n in others if not any(map(wanted.is_file, others[n][:100]))]
    folder = _first(_FOLDERS, names, no_files) if plain(names[path]) != "folder" else None
    splits = [n for n in others if _holds_splits(names[n], set(others[n]))]
    if wanted.label is not None:
        labels = [_named(wanted.label, names, "--label-column")]
    elif (known := _first((wanted.preferred, *_LABELS), names, others)) is not None:
        labels = [known]
    else:
        rest = [n for n in others if n not in splits]
        rest = [n for n in rest if n != folder] or rest  # A folder may be all that names the class.
        labels = _label_columns(names, {n: others[n] for n in rest}, name)
    if labels == [path]:
        raise InputError(f"In {name}, {names[path]} cannot hold both the paths and the labels.")
    split = next((n for n in splits if n not in labels), None)
    return Columns(sheet=sheet, names=names, path=path, folder=folder, labels=labels, split=split)


def _holds_splits(header: str, cells: set[str]) -> bool:
    """A column that only ever says "train" may be about the vehicle."""
    splits = set(map(split_named, cells))
    return None not in splits and len(splits) > (0 if plain(header) in _SPLITS else 1)


def _find_header(sheets: Sequence[Sheet], name: str, wanted: Wanted) -> tuple[Sheet, list[str]]:
    """The sheet from its first row of data on, and the names of its columns."""
    rests = [iter(sheet.lines) for sheet in sheets]
    tops = [list(itertools.islice(rest, _ROWS_BEFORE_HEADER)) for rest in rests]
    found = [
        (start[0], -sum(len(cells) > 1 for _, cells in top), index, start)
        for index, top in enumerate(tops)
        if (start := _start(top, wanted))
    ]
    if not found:
        raise NoLabelsError(f"{name} has no columns named path and label. Add that header row.")
    *_, index, (_, first, names) = min(found)
    return sheets[index]._replace(lines=[*tops[index][first:], *rests[index]]), names


def _start(top: list[Line], wanted: Wanted) -> tuple[int, int, list[str]] | None:
    """How doubtful this reading is, where its data starts, and its columns' names."""
    paths = {*_PATHS, *_IDS, *_header_words(wanted.path)}
    labels = {*_LABELS, *_header_words(wanted.label, wanted.preferred)}
    rows = [_trimmed(cells) for _, cells in top]
    files = [n for n, row in enumerate(rows) if any(map(wanted.is_file, row))]
    # A title or a comment may name an image, but is in a single cell or starts with "#".
    data = next((n for n in files if len(rows[n]) > 1 and rows[n][0][:1] != "#"), len(rows))
    # A class may be called "photo", so a row that names an image is never the header.
    heads = {n: set(map(plain, rows[n])) for n in range(data) if rows[n][1:] and n not in files}
    for n, words in heads.items():
        if words & paths and words & labels:
            return 0, n + 1, rows[n]
    known = [n for n, words in heads.items() if words & (paths | labels)]
    if data < len(rows):
        width = max(len(rows[n]) for n in files if n >= data)
        wide = [n for n in heads if len(rows[n]) >= width]
        for candidates in ([n for n in wide if n in known], wide, known):
            if candidates:
                return 1, candidates[-1] + 1, rows[candidates[-1]]
        return 2, next(n for n in files if rows[n][0][:1] != "#"), _numbers(width)
    if known:
        widest = max(known, key=lambda n: len(rows[n]))
        return 3, widest + 1, rows[widest]
    is_numbered = heads and (wanted.path or "").isdigit()
    return (4, 0, _numbers(max(map(len, rows)))) if is_numbered else None


def _header_words(*choices: str | None) -> list[str]:
    return [plain(choice) for choice in choices if choice and not choice.isdigit()]


def _numbers(width: int) -> list[str]:
    return [str(n + 1) for n in range(width)]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(n for n, cell in enumerate(cells) if cell) + 1]


def _named(choice: str, names: list[str], flag: str) -> int:
    """An exact name wins over a loose one, and either over a column's number."""
    loose = [plain(name) for name in names]
    numbers = _numbers(len(names))
    for spelling, spellings in ((choice, names), (plain(choice), loose), (choice, numbers)):
        if spelling and spelling in spellings:
            return spellings.index(spelling)
    raise unknown_name(flag, choice, filter(None, names))


def _first(headers: Iterable[str | None], names: list[str], among: Iterable[int]) -> int | None:
    places = {plain(names[n]): n for n in sorted(among, reverse=True)}
    return next((places[header] for header in headers if header in places), None)


def _path_column(names: list[str], values: list[list[str]], name: str, is_file: IsFile) -> int:
    files = [n for n, cells in enumerate(values) if any(map(is_file, cells[:100]))]
    known = _first((*_PATHS, *_IDS), names, files or range(len(names)))
    if known is not None:
        return known
    if not files:
        files = [n for n in range(len(names)) if plain(names[n]) not in _LABELS + _ROW_NUMBERS]
    if len(files) != 1:
        raise _unclear(name, "path", names)
    return files[0]


def _label_columns(names: list[str], others: dict[int, list[str]], name: str) -> list[int]:
    """For a table in which no column has one of the usual names for labels."""
    usable = [n for n in others if plain(names[n]) not in (*_ROW_NUMBERS, "id")]
    ticks = {n: collections.Counter(map(tick, others[n])) for n in usable}
    # One stray cell does not change what a column is. Its row is refused later, by its number.
    ticked = [n for n in usable if ticks[n][None] <= (len(others[n]) > 2)]
    likely = [n for n in usable if plain(names[n]) in _LIKELY_LABELS and n not in ticked]
    # Beside other columns, ticks are more likely attributes, unless each row has just one.
    count = sum(ticks[n][True] for n in ticked)
    one_each = not likely and count == max(map(len, others.values()), default=0)
    if len(ticked) > 1 and count and (ticked == usable or one_each):
        return ticked
    for candidates in (likely, usable):
        if len(candidates) == 1:
            return candidates
    raise _unclear(name, "label", names)


def _unclear(name: str, column: str, names: list[str]) -> InputError:
    return NoLabelsError(
        f"{name} has no columns named path and label, and it is not clear which holds the "
        f"{column}s: {', '.join(filter(None, names))}. Call one of them {column} in a header row, "
        f"or choose it with fit's --{column}-column."
    )
