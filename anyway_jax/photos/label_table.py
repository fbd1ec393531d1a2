"""Labels for `fit` from a table: one of paths and labels, or a corrected prediction table."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path

from anyway_jax.datasets.names import some
from anyway_jax.datasets.tables.columns import plain
from anyway_jax.datasets.tables.matching import locate, locate_folders
from anyway_jax.datasets.tables.table import Row, Table, parse_table
from anyway_jax.errors import InputError
from anyway_jax.photos.outputs.table import correction_in, from_text, key_in, read_bytes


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
    parsed, is_corrections = _parse(table, path_column, label_column)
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


def _parse(table: Path, path_column: str | None, label_column: str | None) -> tuple[Table, bool]:
    """The table, and whether it holds corrections."""
    parse = functools.partial(parse_table, read_bytes(table), str(table), preferred="corrected")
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
