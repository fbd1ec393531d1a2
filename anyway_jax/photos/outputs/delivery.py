"""All the results of a sorting: checked before the long work, then planned, and then written."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from anyway_jax import storage
from anyway_jax.errors import InputError, require_extra
from anyway_jax.photos.answers.earlier import hidden_edit
from anyway_jax.photos.answers.log import Log
from anyway_jax.photos.answers.sources import spent_tables
from anyway_jax.photos.filing.bundles import gather
from anyway_jax.photos.filing.difference import plan_folders
from anyway_jax.photos.filing.plan import Part, Plan, Worker
from anyway_jax.photos.filing.record import NAME, Record, read_record
from anyway_jax.photos.outputs.contact_sheet import write_contact_sheet
from anyway_jax.photos.outputs.replacing import (
    CONTACT_SHEET,
    PREDICTIONS,
    require_outputs,
    require_replaceable,
    require_writable,
    writing,
)
from anyway_jax.photos.table import SortedPhoto, write_predictions
from anyway_jax.progress import progress

_FOLDERS = "the sorted folders"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs:
    """What the user has asked for.

    Attributes:
        table: The CSV.
        page: The contact sheet, which refers to the CSV's rows.
        folders: Where the folders of the classes go.
        link: Whether those get links in place of copies.
        xmp: Whether the photos get keyword sidecars.
        spent: The SHA-256 of edited tables that the model has read, and that may be replaced.
    """

    table: Path | None = None
    page: Path | None = None
    folders: Path | None = None
    link: bool = False
    xmp: bool = False
    spent: frozenset[bytes] = frozenset()

    def __post_init__(self) -> None:
        if self.page and not self.table:
            raise InputError("The contact sheet refers to the rows of a CSV. Name one with --out.")
        if self.link and not self.folders:
            raise InputError("--link says how the folders are filled. Name them with --folders.")
        if not (self.table or self.folders or self.xmp):
            raise InputError("Choose a result: a CSV, folders or keyword sidecars.")
        if self.page:
            require_extra("html", "jinja2", "--html")
        if self.xmp:
            require_extra("xmp", "lxml", "--xmp")

    def checked(self, photos: Sequence[Path], model: Path, log: Log) -> "Outputs":
        """Refuses an output that cannot be written, or would destroy something. Makes nothing.

        The outputs that it returns may replace a table whose corrections are in the log.
        """
        documents = {PREDICTIONS: self.table, CONTACT_SHEET: self.page}
        spent = spent_tables(log, self.table)
        require_outputs(documents, [model], make=False, spent=spent)
        if root := self.folders:
            if all(
                one.resolve().is_relative_to(root.resolve()) for one in {p.parent for p in photos}
            ):
                raise InputError(
                    f"Cannot sort into {root}: it holds photos that are being sorted, and there "
                    "are no others. Choose another folder. One inside the pile is fine."
                )
            require_writable(root, _FOLDERS)
            read_record(root)
        return dataclasses.replace(self, spent=spent)

    def plan(self, rows: Sequence[SortedPhoto], skipped: Sequence[str]) -> Plan:
        """What `write` would do now. Nothing is written."""
        self._require_no_hidden_edit(rows)
        return self._plan(rows, skipped)[0]

    def write(
        self,
        rows: Sequence[SortedPhoto],
        examples: Mapping[str, Sequence[Path]],
        skipped: list[str],
        *,
        shown: str | None = None,
        advance: Callable[[int, int], None] = lambda done, total: None,
    ) -> tuple[list[str], bool]:
        """Writes them. Returns lines that say what was done, and whether all of it could be.

        Args:
            rows: The sorted photos.
            examples: For every class, a few labelled photos.
            skipped: Lines about the files that were not used.
            shown: The `id` of the plan that the user has agreed to. No other is carried out.
            advance: Hears how many steps are done, and how many there are.
        """
        self._require_no_hidden_edit(rows)
        with self._locked():
            plan, record = self._plan(rows, skipped)
            if shown is not None and shown != plan.as_json()["id"]:
                raise InputError(
                    "The files or the sorting have changed since the plan was shown, so nothing "
                    "was written. Look at the new plan."
                )
            lines = self._write_documents(rows, examples, skipped)
            total, counter = sum(len(part.steps) for part in plan.parts), itertools.count(1)
            with progress("Sorting files", total) as bar:

                def step_done() -> None:
                    bar()
                    advance(next(counter), total)

                worker = Worker(step_done)
                if plan.sidecars:  # First, since a link in the folders may lead to one.
                    done = worker.write_sidecars({r.path.parent for r in rows}, plan.sidecars.steps)
                    lines.append(plan.sidecars.summary(done))
                if plan.files and record:
                    lines.append(plan.files.summary(worker.fill_folders(record, plan.files.steps)))
        plan.problems += worker.problems
        return [*plan.notes(), *lines], not plan.problems

    def _require_no_hidden_edit(self, rows: Sequence[SortedPhoto]) -> None:
        if not self.table:
            return
        require_replaceable(PREDICTIONS, self.table, self.spent)
        if row := hidden_edit(self.table, rows):
            raise InputError(
                f"Cannot write {PREDICTIONS} to {self.table}: the label {row.cells['label']} "
                f"in its line {row.line} may have been typed in, and would be lost. "
                "Choose another file name."
            )

    def _plan(
        self, rows: Sequence[SortedPhoto], skipped: Sequence[str]
    ) -> tuple[Plan, Record | None]:
        plan = Plan(documents=list(filter(None, (self.table, self.page))), skipped=list(skipped))
        record = read_record(self.folders) if self.folders else None
        if self.xmp:
            plan.sidecars = Part(title="Sidecars beside the photos", action="write")
        if record:
            plan_folders(plan, record, rows, link=self.link)
        elif self.xmp:
            list(gather(plan, [(row, Path()) for row in rows]))
        plan.problems = list(dict.fromkeys(plan.problems))
        return plan, record

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if root := self.folders:
                storage.require_writable(root, _FOLDERS)
                waiting = f"Waiting for {root} to be free."
                stack.enter_context(
                    storage.locked(storage.lock_file_of(root / NAME), waiting=waiting)
                )
            yield

    def _write_documents(
        self,
        rows: Sequence[SortedPhoto],
        examples: Mapping[str, Sequence[Path]],
        skipped: list[str],
    ) -> list[str]:
        if not self.table:
            return []
        storage.require_writable(self.table.parent, PREDICTIONS)
        with writing(PREDICTIONS, self.table, self.spent):
            write_predictions(self.table, rows)
        if self.page:
            storage.require_writable(self.page.parent, CONTACT_SHEET)
            with writing(CONTACT_SHEET, self.page):
                write_contact_sheet(
                    self.page, rows, classes=examples, table=self.table, problems=skipped
                )
        return [f"Wrote {self.table}" + (f" and {self.page}." if self.page else ".")]
