"""All the results of a sorting, checked before the long work and written after it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.photos.outputs.companions import Written
from anyway_jax.photos.outputs.contact_sheet import write_contact_sheet
from anyway_jax.photos.outputs.replacing import CONTACT_SHEET, PREDICTIONS, require_outputs, writing
from anyway_jax.photos.outputs.sorted_folders import require_destination, write_folders
from anyway_jax.photos.outputs.table import SortedPhoto, write_predictions
from anyway_jax.photos.outputs.xmp import write_sidecars

_MOST_PROBLEMS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs:
    """What the user has asked for.

    Attributes:
        table: The CSV.
        page: The contact sheet, which refers to the CSV's rows.
        folders: Where the folders of the classes go.
        link: Whether those get links in place of copies.
        xmp: Whether the photos get keyword sidecars.
    """

    table: Path | None = None
    page: Path | None = None
    folders: Path | None = None
    link: bool = False
    xmp: bool = False

    def __post_init__(self) -> None:
        if self.page and not self.table:
            raise InputError("The contact sheet refers to the rows of a CSV. Name one with --out.")
        if self.link and not self.folders:
            raise InputError("--link says how the folders are filled. Name them with --folders.")
        if not (self.table or self.folders or self.xmp):
            raise InputError("Choose a result: a CSV, folders or keyword sidecars.")

    def require_usable(self, photos: Sequence[Path], model: Path) -> None:
        """Refuses an output that cannot be written, or would destroy something."""
        require_outputs({PREDICTIONS: self.table, CONTACT_SHEET: self.page}, [model])
        if self.folders:
            require_destination(self.folders, photos)

    def write(
        self,
        rows: Sequence[SortedPhoto],
        examples: Mapping[str, Sequence[Path]],
        skipped: list[str],
    ) -> tuple[list[str], bool]:
        """Writes them. Returns lines that say what was done, and whether all of it could be.

        Args:
            rows: The sorted photos.
            examples: For every class, a few labelled photos.
            skipped: Lines about the files that were not used.
        """
        lines, done = [], []
        if self.table:
            with writing(PREDICTIONS, self.table):
                write_predictions(self.table, rows)
            if self.page:
                with writing(CONTACT_SHEET, self.page):
                    write_contact_sheet(
                        self.page, rows, classes=examples, table=self.table, problems=skipped
                    )
            lines.append(f"Wrote {self.table}" + (f" and {self.page}." if self.page else "."))
        if self.xmp:  # First, so that the sidecars travel to the folders.
            done.append(write_sidecars(rows))
            lines += _described("Sidecars beside the photos", "written", done[-1])
        if self.folders:
            done.append(write_folders(self.folders, rows, link=self.link))
            verb = "linked" if self.link else "copied"
            lines += _described(f"Files in {self.folders}", verb, done[-1])
        return lines, not any(one.problems for one in done)


def _described(what: str, verb: str, written: Written) -> Iterator[str]:
    moved = f", {written.removed:,} taken out of an old folder" if written.removed else ""
    yield f"{what}: {written.made:,} {verb}, {written.unchanged:,} already right{moved}."
    yield from (f"  {note}" for note in written.notes[:_MOST_PROBLEMS])
    yield from (f"  Not written: {problem}" for problem in written.problems[:_MOST_PROBLEMS])
    if len(written.problems) > _MOST_PROBLEMS:
        yield f"  And {len(written.problems) - _MOST_PROBLEMS:,} more were not written."
