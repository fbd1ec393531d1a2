"""Finding a table's header, and which of its columns hold the images and the labels."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from anyway_jax.datasets.names import composed
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tables.sheets import Line, Sheet
from anyway_jax.errors import InputError, unknown_name

# Headers as `plain` spells them. Of those for paths and labels, an earlier one wins.
_PATHS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "photo", "picture"),
    *("imagename", "imagefile", "imgpath", "img", "fname", "imageid", "imgid", "folder"),
)
_IDS = ("id", "name", "idcode")
_LABELS = ("label", "class", "category", "classname", "labels")
_LIKELY_LABELS = ("choice", "species", "breed", "target", "diagnosis", "tag", "tags", "labelname")
_ROW_NUMBERS = ("", "unnamed0", "index")
_TICKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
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
        labels: The column of labels, or else a column of 0 and 1 for each class.
        split: A column that says train, val or test, if there is one.
    """

    sheet: Sheet
    names: list[str]
    path: int
    labels: list[int]
    split: int | None


def plain(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", composed(header)).casefold()


def is_ticked(cell: str) -> bool:
    """Whether a cell in a class's own column puts the image in that class."""
    return _TICKS[cell.lower()]


def find_columns(sheets: Sequence[Sheet], name: str, wanted: Wanted) -> Columns:
    """Lays out the sheet that is most clearly a table of images, and refuses to guess."""
    sheet, names = _find_header(sheets, name, wanted)
    body = [cells for _, cells in sheet.lines if cells[: len(names)] != names]
    values = [[row[n] for row in body if n < len(row) and row[n]] for n in range(len(names))]
    if wanted.path is not None:
        path = _named(wanted.path, names, "--path-column")
    else:
        path = _path_column(names, values, name, wanted.is_file)
    splits = (n for n, cells in enumerate(values) if cells and all(map(split_named, set(cells))))
    split = next((n for n in splits if plain(names[n]) not in _LABELS), None)
    if wanted.label is not None:
        labels = [_named(wanted.label, names, "--label-column")]
    else:
        others = {n: cells for n, cells in enumerate(values) if n not in (path, split)}
        labels = _label_columns(names, others, name, wanted.preferred)
    if labels == [path]:
        raise InputError(f"In {name}, {names[path]} cannot hold both the paths and the labels.")
    return Columns(sheet=sheet, names=names, path=path, labels=labels, split=split)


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
    paths = {*_PATHS, *_IDS, plain(wanted.path or "path")}
    labels = {*_LABELS, plain(wanted.label or "label"), plain(wanted.preferred or "label")}
    rows = [_trimmed(cells) for _, cells in top]
    # A class may be called "photo", so a row that names an image is never the header.
    data = next((n for n, row in enumerate(rows) if any(map(wanted.is_file, row))), len(rows))
    heads = [(n, set(map(plain, row))) for n, row in enumerate(rows[:data]) if len(row) > 1]
    for n, words in heads:
        if words & paths and words & labels:
            return 0, n + 1, rows[n]
    if data < len(rows):
        filled = [row for row in rows[data:] if any(map(wanted.is_file, row))]
        width = max(map(len, filled))
        named = [n for n, words in heads if words & (paths | labels) or len(rows[n]) >= width]
        if named:
            return 1, named[-1] + 1, rows[named[-1]]
        return (2, data, [str(n + 1) for n in range(width)]) if width > 1 else None
    headed = [n for n, words in heads if words & (paths | labels)]
    return (3, headed[0] + 1, rows[headed[0]]) if headed else None


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(n for n, cell in enumerate(cells) if cell) + 1]


def _named(choice: str, names: list[str], flag: str) -> int:
    """An exact name wins over a loose one, and either over a column's number."""
    loose = [plain(name) for name in names]
    numbers = [str(n + 1) for n in range(len(names))]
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


def _label_columns(
    names: list[str], others: dict[int, list[str]], name: str, preferred: str | None
) -> list[int]:
    known = _first((preferred, *_LABELS), names, others)
    if known is not None:
        return [known]
    usable = [n for n in others if plain(names[n]) not in _ROW_NUMBERS + _IDS[:1]]
    ticked = [n for n in usable if others[n] and {c.lower() for c in others[n]} <= _TICKS.keys()]
    likely = [n for n in usable if plain(names[n]) in _LIKELY_LABELS and n not in ticked]
    # Beside other columns, ticks are more likely attributes, unless each row has just one.
    ticks = sum(is_ticked(cell) for n in ticked for cell in others[n])
    one_each = not likely and ticks == max(map(len, others.values()), default=0)
    if len(ticked) > 1 and (ticked == usable or one_each):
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
