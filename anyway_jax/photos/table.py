"""Tables: the prediction CSV, written so that it survives a spreadsheet, and labels read back."""

import codecs
import contextlib
import csv
import dataclasses
import functools
import hashlib
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from anyway_jax import storage
from anyway_jax.datasets.folders.columns import plain
from anyway_jax.datasets.folders.matching import locate, locate_folders
from anyway_jax.datasets.folders.sheets import decode, split_rows
from anyway_jax.datasets.folders.table import Row, Table, parse_table, table_bytes
from anyway_jax.datasets.names import composed, some
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.boxes import Box

COLUMNS = (
    *("path", "label", "confidence", "known", "group", "corrected", "second", "label_next"),
    *("answered", "original_label", "photo_id", "familiarity", "crop_box", "model_step"),
)
_FORMATS = {COLUMNS[:width]: number for number, width in enumerate((8, 11, 13, 14), 1)}
"""New columns go at the end, so a header tells its format."""

_PHOTO_ID = re.compile(r"sha256:([0-9a-f]{64})", re.IGNORECASE)
_WRITTEN = {
    "confidence": r"[01]\.\d{4}",
    "known": "true|false",
    "group": r"\d*",
    "corrected": "",
    "label_next": r"\d*",
    "answered": "true|false",
    "photo_id": _PHOTO_ID.pattern,
    "familiarity": r"-?[01]\.\d{4}",
    "model_step": r"\d+",
}

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NOT_TEXT = re.compile(
    rf"""'*(?:
        [-=+@＝＋－＠\s].*                             # a formula, or a space that would be trimmed
      | 0\d+ | \d*\.\d*0 | [\d.]+e[-+]?\d+ | \d{{12,}} # a number that would be spelt otherwise
      | \.\d+ | \d+\. | \d+(?:,\d+)+ | \([\d.,]+\) | [$€£][\d.,]+ | [\d.,]+\ ?[%€]
      | \d+(?:[-/:]\d+)+ | \d+\.\d+\.\d+ | true | false  # a date, a time or a truth value
      | {_MONTH}[-/\ ]?\d+(?:,?\ \d+)? | \d+[-/\ ]?{_MONTH}(?:[-/\ ]\d+)? | \d+(?::\d+)*\ [ap]m
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SortedPhoto:
    """What the model makes of one image.

    Attributes:
        path: The image.
        key: The digest of its content.
        label: The best known class, even for an unknown image.
        guess: The model's own, even where the user's label stands in its place.
        confidence: That class's probability among the known classes.
        known: Whether the image is like the labelled ones.
        group: For an unknown image, its group, from 0 for the largest.
        second: The next best class, if there is one.
        label_next: For the few images that are most worth labelling, their rank from 1.
        answered: Whether the label is the user's own.
        stands_for: If it is worth labelling as the most typical of a cluster, that cluster's size.
        familiarity: Its similarity to the nearest prototype, which decides `known`.
        in_second_group: Whether it lies in a cluster apart from its class's labelled images.
        box: What it was cropped to.
        step: The length of the model's log, which tells this sorting from a later one.
    """

    path: Path
    key: bytes
    label: str
    confidence: float
    known: bool
    group: int | None
    second: str | None
    label_next: int | None
    guess: str = ""
    answered: bool = False
    stands_for: int = 0
    familiarity: float = 0.0
    in_second_group: bool = False
    box: Box | None = None
    step: int = 0


def write_predictions(table: Path, photos: Sequence[SortedPhoto]) -> None:
    """Replaces the table. Its paths lead to the images from the table's own folder."""
    here = table.parent.resolve() == Path.cwd().resolve()
    cells = [
        (
            as_text(str(photo.path if here else photo.path.absolute())),
            as_text(photo.label),
            f"{photo.confidence:.4f}",
            str(photo.known).lower(),
            "" if photo.group is None else str(photo.group),
            "",
            as_text(photo.second or ""),
            str(photo.label_next or ""),
            str(photo.answered).lower(),
            as_text(photo.label),
            photo_id(photo.key),
            f"{photo.familiarity:.4f}",
            as_text(str(photo.box or "")),
            str(photo.step),
        )
        for photo in photos
    ]
    write_rows(table, [COLUMNS, *cells])


def write_rows(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Replaces `path` with a CSV in UTF-8. Excel needs a byte order mark for all but ASCII."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    text = _with_bytes_escaped(buffer.getvalue())
    storage.write_bytes(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def format_of(table: Path) -> int | None:
    """None for all but a prediction table with the header that it was written with."""
    return _FORMATS.get(_cells(table, ",")[0])


def is_as_written(table: Path) -> bool:
    """Whether it is a prediction table in which no edit shows, and no spreadsheet has saved it.

    In format 1, a label that was typed over does not show.
    """
    header, rows = _cells(table, ",")
    return header in _FORMATS and all(
        row.get("original_label", row["label"]) == row["label"]
        and all(re.fullmatch(form, row[name]) for name, form in _WRITTEN.items() if name in row)
        for row in rows
    )


def digest_without_notes(table: Path) -> bytes | None:
    """The file's SHA-256, if it is a prediction CSV that holds no work but its corrections.

    A spreadsheet may have saved it, with another separator and its numbers spelt otherwise.
    """
    header, rows = _cells(table, "[,;\t]")
    plain = (row.get(name, "") for row in rows for name in ("confidence", "group", "label_next"))
    is_ours = header in _FORMATS and "original_label" in header
    has_notes = not all(re.fullmatch(r"[\d.,]*", cell) for cell in plain)
    return hashlib.sha256(table.read_bytes()).digest() if is_ours and not has_notes else None


def _cells(table: Path, separator: str) -> tuple[tuple[str, ...], list[dict[str, str]]]:
    """The header and the rows, split at the first match of `separator`. Empty if it is no table."""
    try:
        text, _ = decode(_content(table), str(table))
        header, *lines = [cells for _, cells in split_rows(text, re.findall(separator, text)[0])]
        return tuple(header), [dict(zip(header, cells, strict=True)) for cells in lines]
    except (InputError, OSError, csv.Error, ValueError, IndexError):
        return (), []


def step_in(row: Row) -> int:
    """The length of the model's log when the row was written, or 0 if the row does not give it."""
    match = re.fullmatch(r"(\d{1,9})([.,]0+)?", row.cells.get("modelstep", ""))
    return int(match[1]) if match else 0


def correction_in(row: Row) -> str:
    """The class that the user has typed, under `corrected` or else over `label`; or ""."""
    label = composed(row.cells.get("label", ""))
    typed_over = label != composed(row.cells.get("originallabel", label))
    return (row.label if row.cells.get("corrected") else "") or (label if typed_over else "")


def photo_id(key: bytes) -> str:
    """The cell that `key_in` reads."""
    return f"sha256:{key.hex()}"


def key_in(row: Row) -> bytes:
    """The digest of the photo's content, or nothing if the row does not give it."""
    match = _PHOTO_ID.fullmatch(row.cells.get("photoid", ""))
    return bytes.fromhex(match[1]) if match else b""


def as_text(name: str) -> str:
    """Puts an apostrophe before a name that a spreadsheet would run or rewrite."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def from_text(cell: str) -> str:
    """Undoes `as_text`, whether or not the spreadsheet has kept the apostrophe."""
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell) else cell


def _with_bytes_escaped(text: str) -> str:
    """Spells the bytes of a file name that is not UTF-8 as a URL does, which the reader undoes."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:X}", text)


def _content(table: Path) -> bytes:
    """A table's content. Format 1 has the bytes of such file names as they are, amid UTF-8."""
    content = table_bytes(table)
    if not content.startswith(codecs.BOM_UTF8):
        return content
    return _with_bytes_escaped(content.decode(errors="surrogateescape")).encode()


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelTable:
    """A table whose images have been looked for.

    Attributes:
        file: Where it is.
        rows: Each row with its image. One that was not found has the likeliest path.
        is_corrections: Whether it is a prediction table, whose labels are what the user typed.
        notes: A line on how it was read, and any warnings.
    """

    file: Path
    rows: list[tuple[Path, Row]]
    is_corrections: bool
    notes: list[str]

    @property
    def labelled(self) -> list[tuple[Path, str]]:
        """Each path with its label."""
        return [(path, row.label) for path, row in self.rows if row.label]

    @property
    def unlabelled(self) -> list[Path]:
        """The paths whose label is empty. A prediction table has none."""
        return [path for path, row in self.rows if not row.label and not self.is_corrections]


def read_label_table(
    table: Path,
    *,
    images: Path | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> LabelTable:
    """Reads a table, and looks for its images.

    Args:
        table: A CSV, an .xlsx workbook, JSON or JSON Lines.
        images: The folder that holds the images, if they are not at or below the table's own.
        path_column: The column of images, by its name or its number from 1, or None to find it.
        label_column: Likewise, the column of labels.
    """
    parsed, is_corrections = _parse_labels(table, path_column, label_column)
    rows = [
        row._replace(
            path=from_text(row.path),
            label=from_text(correction_in(row) if is_corrections else row.label),
            cells={header: from_text(cell) for header, cell in row.cells.items()},
        )
        for row in parsed.rows
    ]
    cells = [row.path for row in rows]
    if parsed.lists_folders:
        found = zip(locate_folders(cells, table, images), rows, strict=True)
        located = [
            (path, row) for paths, row in found for path in paths or [table.parent / row.path]
        ]
    else:
        # Cameras reuse names, so a correction does not go to whichever photo has its name now.
        by_name = None if all(map(key_in, rows)) else images
        paths = locate(cells, table, by_name, search=not is_corrections)
        located = list(zip(paths, rows, strict=True))
    if is_corrections:
        summary = f"Read {table} as predictions, of which only your corrections count."
    else:
        homes = {str(path.parent) for path, _ in located if os.path.isfile(path)}  # noqa: PTH113
        summary = f"Read {table} with {parsed.reading}."
        summary += f" The images are in {some(homes)}." if homes else ""
        summary += " All its splits are used." if len({row.split for row in rows}) > 1 else ""
    notes = [summary, *parsed.notes]
    return LabelTable(file=table, rows=located, is_corrections=is_corrections, notes=notes)


def _parse_labels(
    table: Path, path_column: str | None, label_column: str | None
) -> tuple[Table, bool]:
    """The table, and whether it holds corrections."""
    parse = functools.partial(parse_table, _content(table), str(table), preferred="corrected")
    if path_column or label_column:
        # They may be meant for a table of labels that was given beside this one.
        with contextlib.suppress(InputError):
            parsed = parse()
            if (
                parsed.label_column == "corrected"
                and plain(label_column or "") not in parsed.columns
            ):
                return parsed, True
    parsed = parse(path_column=path_column, label_column=label_column)
    is_predictions = label_column is None and {"confidence", "known"} <= set(parsed.columns)
    if is_predictions and not {"corrected", "originallabel"} & set(parsed.columns):
        raise InputError(
            f"{table} holds predictions but no column named corrected. Put that column back, "
            "or accept every label as it stands with --label-column=label."
        )
    return parsed, is_predictions or parsed.label_column == "corrected"
