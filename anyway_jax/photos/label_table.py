"""Reading labels from a CSV: a table of paths and labels, or a corrected prediction table."""

import csv
import dataclasses
import itertools
import re
import unicodedata
from pathlib import Path

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.errors import InputError
from anyway_jax.photos.folders import composed
from anyway_jax.photos.spreadsheet import DELIMITERS, from_text, read_text, split_rows

_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image", "photo", "picture")
_LABEL_HEADERS = ("label", "class", "category", "classname", "labels")
_ROWS_BEFORE_HEADER = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelTable:
    """The rows of a CSV.

    Attributes:
        labelled: Each path with its label.
        unlabelled: The paths whose label is empty. A prediction table has none.
        is_corrections: Whether it is a prediction table, of which only `corrected` counts.
        guessed_encoding: Whether it was taken for Windows-1252, which other code pages pass for.
    """

    labelled: list[tuple[Path, str]]
    unlabelled: list[Path]
    is_corrections: bool
    guessed_encoding: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cells:
    """Each row's path and label as text. The other fields are those of `LabelTable`."""

    rows: list[tuple[str, str]]
    is_corrections: bool
    guessed_encoding: bool


@dataclasses.dataclass(frozen=True)
class _Layout:
    delimiter: str
    first_line: int
    width: int
    path: int
    label: int
    is_corrections: bool = False


def read_label_table(table: Path) -> LabelTable:
    """Reads a CSV. A relative path in it starts at the CSV's folder, or else the working folder."""
    cells = read_cells(table)
    rows, is_corrections = cells.rows, cells.is_corrections
    return LabelTable(
        labelled=[(_locate(path, table.parent), label) for path, label in rows if label],
        unlabelled=[
            _locate(path, table.parent) for path, label in rows if not label and not is_corrections
        ],
        is_corrections=is_corrections,
        guessed_encoding=cells.guessed_encoding,
    )


def read_cells(table: Path) -> Cells:
    """Reads a CSV without looking for its files."""
    text, guessed = read_text(table)
    try:
        layout = _find_layout(text, table)
        rows = [
            _path_and_label(cells, layout, f"Line {line} of {table}")
            for line, cells in split_rows(text, layout.delimiter)
            if line >= layout.first_line and not _header(cells, layout.delimiter, line)
        ]
    except csv.Error as error:
        raise InputError(f"{table} is not a CSV: {error}. Save it again as CSV.") from error
    return Cells(
        rows=[row for row in rows if row is not None],
        is_corrections=layout.is_corrections,
        guessed_encoding=guessed,
    )


def _find_layout(text: str, table: Path) -> _Layout:
    tops = {d: list(itertools.islice(split_rows(text, d), _ROWS_BEFORE_HEADER)) for d in DELIMITERS}
    for delimiter, top in tops.items():
        for line, cells in top:
            if layout := _header(cells, delimiter, line):
                return layout
    # Without a header that we know, only two columns leave no doubt about which is the label.
    for delimiter, top in tops.items():
        for line, cells in top:
            images = [_names_image(cell) for cell in cells]
            if len(cells) == 2 and sum(images) == 1:
                return _Layout(delimiter, line, 2, images.index(True), images.index(False))
    raise InputError(f"{table} has no columns named path and label. Add that header row.")


def _names_image(cell: str) -> bool:
    return is_image_name(cell.replace("\\", "/").split("/")[-1])


def _header(cells: list[str], delimiter: str, line: int) -> _Layout | None:
    names = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    paths = [names.index(name) for name in _PATH_HEADERS if name in names]
    labels = [names.index(name) for name in ("corrected", *_LABEL_HEADERS) if name in names]
    if not paths or not labels or any(map(_names_image, cells)):  # A class may be called "photo".
        return None
    if "corrected" not in names and {"confidence", "known"} <= set(names):
        raise InputError(
            "This table holds predictions but no column named corrected. Put that column back, "
            "or delete the columns confidence and known to accept every label as it stands."
        )
    width = max(index for index, cell in enumerate(cells) if cell or index == 0) + 1
    return _Layout(delimiter, line + 1, width, paths[0], labels[0], "corrected" in names)


def _path_and_label(cells: list[str], layout: _Layout, where: str) -> tuple[str, str] | None:
    """None for a row that names no file, such as a comment or a total."""
    padded = cells + [""] * layout.width
    path, label = from_text(padded[layout.path]), composed(from_text(padded[layout.label]))
    if not _names_image(path):
        if not label or path.startswith("#"):
            return None
        if not path:
            raise InputError(f"{where} has the label {label!r} but no path. Fill it in.")
    if any(cells[layout.width :]) and layout.width - 1 in (layout.label, layout.path):
        raise InputError(
            f"{where} has more cells than the header. "
            f'Put a name that contains {layout.delimiter!r} in "double quotes".'
        )
    if "\n" in label and layout.delimiter in label:
        raise InputError(f"{where} opens a quotation mark and does not close it. Remove it.")
    return path, label


def _locate(cell: str, folder: Path) -> Path:
    """The first reading of the cell that names a file; else the likeliest, for the message."""
    slashed = cell.replace("\\", "/")
    spellings = [slashed, cell, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD"))]
    candidates = [base / name for base in (folder, Path()) for name in spellings]
    if slashed.startswith("~/"):
        candidates.append(Path(slashed).expanduser())
    return next(filter(_exists, candidates), candidates[0])


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # Too long for a name, or in a folder that is closed to us.
        return False
