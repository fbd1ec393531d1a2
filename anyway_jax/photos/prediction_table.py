"""The prediction CSV."""

import csv
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.photos.spreadsheet import as_text, read_text, split_rows, write_rows

COLUMNS = ("path", "label", "confidence", "known", "group", "corrected", "second", "label_next")
"""New columns go at the end."""

_WRITTEN = {
    "confidence": r"[01]\.\d{4}",
    "known": "true|false",
    "group": r"\d*",
    "corrected": "",
    "label_next": r"\d*",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    """What the model makes of one image.

    Attributes:
        path: The image.
        label: The best known class, even for an unknown image.
        confidence: That class's probability among the known classes.
        known: Whether the image is like the labelled ones.
        group: For an unknown image, its group, from 0 for the largest.
        second: The next best class, if there is one.
        label_next: For the few images that are most worth labelling, their rank from 1.
    """

    path: Path
    label: str
    confidence: float
    known: bool
    group: int | None
    second: str | None
    label_next: int | None


def write_predictions(table: Path, rows: Sequence[Row]) -> None:
    """Replaces the table. Its paths lead to the images from the table's own folder."""
    here = table.parent.resolve() == Path.cwd().resolve()
    cells = [
        (
            as_text(str(row.path if here else row.path.absolute())),
            as_text(row.label),
            f"{row.confidence:.4f}",
            "true" if row.known else "false",
            "" if row.group is None else str(row.group),
            "",
            as_text(row.second or ""),
            str(row.label_next or ""),
        )
        for row in rows
    ]
    write_rows(table, [COLUMNS, *cells])


def is_as_written(table: Path) -> bool:
    """Whether it is a prediction table that nobody has added to, and no spreadsheet has saved."""
    try:
        rows = [cells for _, cells in split_rows(read_text(table)[0], ",")]
    except (InputError, csv.Error):
        return False
    return rows[:1] == [list(COLUMNS)] and all(
        len(cells) == len(COLUMNS)
        and all(re.fullmatch(form, cells[COLUMNS.index(name)]) for name, form in _WRITTEN.items())
        for cells in rows[1:]
    )
