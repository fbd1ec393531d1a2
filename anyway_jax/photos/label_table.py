"""Labels for `fit` from a table: one of paths and labels, or a corrected prediction table."""

import dataclasses
import os
from pathlib import Path

from anyway_jax.datasets.names import some
from anyway_jax.datasets.tables.matching import locate, locate_folders
from anyway_jax.datasets.tables.table import Row, Table, parse_table, table_bytes
from anyway_jax.errors import InputError
from anyway_jax.photos.spreadsheet import from_text, migrated


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelTable:
    """A table whose images have been looked for.

    Attributes:
        rows: Each row with its file. One that was not found has the likeliest path.
        is_corrections: Whether it is a prediction table, whose labels are its `corrected` cells.
        notes: A line on how a table of labels was read, and any warnings.
    """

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

    @property
    def guessed_encoding(self) -> bool:
        """Whether it was taken for Windows-1252, which other code pages pass for."""
        return any("as Windows-1252" in note for note in self.notes)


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
    parsed = read_table(table, path_column=path_column, label_column=label_column)
    is_corrections = parsed.label_column == "corrected"
    cells = [row.path for row in parsed.rows]
    if parsed.lists_folders:
        found = zip(locate_folders(cells, table, images), parsed.rows, strict=True)
        rows = [(path, row) for paths, row in found for path in paths or [table.parent / row.path]]
    else:
        # Cameras reuse names, so a correction does not go to whichever photo has its name now.
        paths = locate(cells, table, images, search=not is_corrections)
        rows = list(zip(paths, parsed.rows, strict=True))
    homes = {str(path.parent) for path, _ in rows if os.path.isfile(path)}  # noqa: PTH113
    where = f" The images are in {some(homes)}." if homes else ""
    summary = [] if is_corrections else [f"Read {table} with {parsed.reading}.{where}"]
    return LabelTable(
        rows=rows,
        is_corrections=is_corrections,
        notes=[*summary, *parsed.notes],
    )


def read_table(
    table: Path, *, path_column: str | None = None, label_column: str | None = None
) -> Table:
    """Reads a table without looking for its files. The apostrophes of `as_text` are taken off."""
    parsed = parse_table(
        migrated(table_bytes(table)),
        str(table),
        path_column=path_column,
        label_column=label_column,
        preferred="corrected",
    )
    is_predictions = {"confidence", "known"} <= set(parsed.columns)
    if is_predictions and "corrected" not in parsed.columns and label_column is None:
        raise InputError(
            "This table holds predictions but no column named corrected. Put that column back, "
            "or delete the columns confidence and known to accept every label as it stands."
        )
    rows = [
        row._replace(
            path=from_text(row.path),
            label=from_text(row.label),
            cells={header: from_text(cell) for header, cell in row.cells.items()},
        )
        for row in parsed.rows
    ]
    return dataclasses.replace(parsed, rows=rows)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cells:
    """Each row's path and label as text."""

    rows: list[tuple[str, str]]
    is_corrections: bool


def read_cells(table: Path) -> Cells:
    """Reads a table without looking for its files."""
    parsed = read_table(table)
    rows = [(row.path, row.label) for row in parsed.rows]
    return Cells(rows=rows, is_corrections=parsed.label_column == "corrected")
