"""The project's one reader of label tables."""

import csv
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.datasets.folders.columns import Columns, IsFile, Wanted, find_columns, plain, tick
from anyway_jax.datasets.folders.sheets import read_sheets
from anyway_jax.datasets.names import clean_label, some
from anyway_jax.datasets.splitting import split_named
from anyway_jax.errors import InputError

MAX_BYTES = 500_000_000
"""The largest table. A list of all of ImageNet has a tenth of this."""

# A list as JSON or Python prints it. Label Studio wraps several choices in {"choices": ...}.
_LIST = re.compile(r"""(?:\{"choices": ?)?\[((?:\s*(?:"[^"]*"|'[^']*'|\d+)\s*,?)*+)\]\}?""")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|(\d+)""")


class Row(NamedTuple):
    """A row that names an image.

    Attributes:
        line: Its number in the file.
        path: The image, as the table spells it, after its folder if that has a column.
        label: Its class, or "" for none.
        split: "train", "val" or "test", if a column says so.
        cells: All its cells, by their headers without case, spaces and punctuation.
    """

    line: int
    path: str
    label: str
    split: str | None
    cells: Mapping[str, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """A table of images and labels.

    Attributes:
        rows: The rows that name an image. Titles, comments and totals are left out.
        columns: The headers, spelt as in `Row.cells`.
        path_column: The header of the images.
        label_column: The header of the labels, or None if each class has a column.
        reading: Which columns were read, as a phrase.
        notes: What the user should hear: a guessed encoding, and rows with several labels.
    """

    rows: list[Row]
    columns: tuple[str, ...]
    path_column: str
    label_column: str | None
    reading: str
    notes: list[str]

    @property
    def lists_folders(self) -> bool:
        """Whether each row stands for all the images in a folder."""
        return self.path_column == "folder"


def names_image(cell: str) -> bool:
    """Whether a cell ends in the name of an image file."""
    return "." in cell and is_image_name(re.split(r"[/\\]", cell)[-1])


def table_bytes(path: Path) -> bytes:
    """The content of a table on disk."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} has more than {MAX_BYTES // 10**6} MB, so it is no table.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def parse_table(
    content: bytes,
    name: str,
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    preferred: str | None = None,
    is_file: IsFile = names_image,
) -> Table:
    """Reads a CSV, an .xlsx workbook, JSON or JSON Lines. It does not look for the images.

    Args:
        content: The file's bytes.
        name: What messages call it.
        path_column: The column of images, by its name or its number from 1, or None to find it.
        label_column: Likewise, the column of labels.
        preferred: A header that makes a column the labels, ahead of the usual ones.
        is_file: Whether a cell, by its looks, names an image.

    Raises:
        InputError: It is no table, a row is malformed, or the columns are ambiguous.
    """
    wanted = Wanted(path=path_column, label=label_column, preferred=preferred, is_file=is_file)
    try:
        columns = find_columns(read_sheets(content, name), name, wanted)
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV: {error}. Save it again as CSV.") from error
    several: list[str] = []
    rows = list(_rows(columns, name, is_file, several))
    notes = _several_labels(name, several, {row.label for row in rows})
    if columns.sheet.encoding == "cp1252":
        notes.append(f"{name} was read as Windows-1252. If names look wrong, save it as CSV UTF-8.")
    path, label = columns.names[columns.path], columns.names[columns.labels[0]]
    one = len(columns.labels) == 1
    source = f"column {label}" if one else f"{len(columns.labels)} columns of 0 and 1"
    within = "" if columns.folder is None else f" within {columns.names[columns.folder]}"
    return Table(
        rows=rows,
        columns=tuple(map(plain, columns.names)),
        path_column=plain(path),
        label_column=plain(label) if one else None,
        reading=f"images from column {path}{within} and labels from {source}",
        notes=notes,
    )


def _rows(columns: Columns, name: str, is_file: IsFile, several: list[str]) -> Iterator[Row]:
    """Adds to `several` the line of each row that has more than one label."""
    width, delimiter = len(columns.names), columns.sheet.delimiter
    headers = [plain(header) for header in columns.names]
    lines = [(number, cells + [""] * (width - len(cells))) for number, cells in columns.sheet.lines]
    has_endings = any(is_file(cells[columns.path]) for _, cells in lines)
    for number, cells in lines:
        path, where = cells[columns.path], f"Line {number} of {name}"
        if not is_file(path) and (path.startswith("#") or _is_header(cells, headers)):
            continue
        if has_endings and len(columns.labels) > 1 and not is_file(path):
            continue  # A row of totals, or of units.
        labels = _labels(cells, columns, where)
        if not labels and not (is_file(path) if has_endings else path):
            continue
        if not path:
            raise InputError(
                f"{where} should name an image: it has a label but no path. Fill it in."
            )
        if delimiter and any(cells[width:]) and width - 1 in (columns.path, *columns.labels):
            raise InputError(
                f"{where} has more cells than the header. "
                f'Put a name that contains {delimiter!r} in "double quotes".'
            )
        if delimiter and any("\n" in label and delimiter in label for label in labels):
            raise InputError(f"{where} opens a quotation mark and does not close it. Remove it.")
        if len(labels) > 1:
            several.append(str(number))
        label = clean_label(labels[0]) if len(labels) == 1 else ""
        split = None if columns.split is None else split_named(cells[columns.split])
        # Of two columns with one header, the first counts.
        named = dict(zip(headers[::-1], cells[width - 1 :: -1], strict=True))
        if columns.folder is not None:
            path = _in_folder(cells[columns.folder], path)
        yield Row(number, path, label, split, named)


def _in_folder(folder: str, path: str) -> str:
    """The two joined, unless the path is already whole: from a root, or through that folder."""
    folder = folder.rstrip("/\\")
    *above, _ = re.split(r"[/\\]", path)
    is_whole = re.match(r"[/\\~]|\w+:[/\\]", path) or re.split(r"[/\\]", folder)[-1] in above
    return path if is_whole or not clean_label(folder) else f"{folder}/{path}"


def _is_header(cells: list[str], headers: list[str]) -> bool:
    """Tables that were joined end to end repeat it. Numbers only stand in for a header."""
    same = all(plain(cell) == header for cell, header in zip(cells, headers, strict=False))
    return same and not all(map(str.isdigit, headers))


def _labels(cells: list[str], columns: Columns, where: str) -> list[str]:
    if len(columns.labels) > 1:
        ticks = {n: tick(cells[n]) for n in columns.labels}
        if odd := [n for n in ticks if ticks[n] is None]:
            raise InputError(
                f"{where} has {cells[odd[0]]!r} under {columns.names[odd[0]]}. "
                "Where each class has a column, a cell must be 0 or 1."
            )
        return [columns.names[n] for n in ticks if ticks[n]]
    cell = cells[columns.labels[0]]
    if (listed := _LIST.fullmatch(cell)) is None:
        return [cell] if cell else []
    return ["".join(item) for item in _ITEM.findall(listed[1])]


def _several_labels(name: str, lines: list[str], labels: set[str]) -> list[str]:
    notes = []
    if lines:
        notes.append(
            f"Warning: {name} gives some images several labels (line {some(lines)}). "
            "An image has one class, so these count as unlabelled."
        )
    if joined := [repr(label) for label in labels if _looks_joined(label, labels)]:
        notes.append(
            f"Warning: {name} seems to have two labels in one cell: {some(joined)}. "
            "Each such cell counts as a class of its own. Give each image one label."
        )
    return notes


def _looks_joined(label: str, labels: set[str]) -> bool:
    """Commas and spaces also occur within names, so they need other labels as evidence."""
    listed = [part.strip() for part in re.split(r"[,/+&\n]| and ", label)]
    words = label.split()
    return (
        re.search(r".[;|].", label) is not None
        or (len(listed) > 1 and any(part and part in labels for part in listed))
        or (len(words) > 1 and labels.issuperset(words))
    )
