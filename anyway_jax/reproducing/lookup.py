"""Finding a cell's figures: in the user's runs, or else in the package's records."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyway_jax.evaluation.protocols import Result, summary
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import EARLY, Entry
from anyway_jax.reproducing.plan import Jobs
from anyway_jax.reproducing.recorded import Record, find_record


@dataclasses.dataclass(frozen=True)
class Found:
    """A cell's result row from each seed that has one, the runs behind them, and a remark."""

    rows: Sequence[Result]
    remark: str = ""
    runs: Sequence[Job | Record] = ()


class Lookup:
    """Looks cells up, and remembers whose figures it has given out.

    Records stand for the presets alone, so under any `--config` change there are none.
    """

    def __init__(self, jobs: Jobs, failures: Mapping[Path, str]) -> None:
        self._failures, self._jobs = failures, collections.defaultdict(list)
        for job in jobs.values():
            self._jobs[job.preset].append(job)
        self._unchanged = all(job.changes.keys() <= {"seed"} for job in jobs.values())
        self.used: dict[Job | Record, None] = {}

    def __call__(self, *entries: Entry) -> list[Found]:
        """The cells, all from the user's runs or all from records, so that they compare."""
        found = [self._own(entry) for entry in entries]
        failed = any(one.remark == "failed" for one in found)
        if self._unchanged and not failed and not all(one.rows for one in found):
            recorded = [_recorded(entry) for entry in entries]
            found = recorded if all(one.rows for one in recorded) else found
        if all(one.rows for one in found):
            self.used |= dict.fromkeys(run for one in found for run in one.runs)
        return found

    def begun(self, entry: Entry) -> Sequence[Job | Record]:
        """The runs behind a cell's figure; without one, the user's own, which may be under way."""
        return self(entry)[0].runs or self._jobs[entry.run or ""]

    def _own(self, entry: Entry) -> Found:
        jobs = self._jobs[entry.run or ""]
        rows = {job: row for job in jobs if (row := _row_of(entry, job))}
        if rows:
            seeds = f"{len(rows)} of {len(jobs)} seeds" * (len(rows) < len(jobs))
            return Found(list(rows.values()), seeds, list(rows))
        if lacking := jobs[0].lacks(entry.test):
            return Found([], f"no {lacking} data")
        failed = any(job.folder in self._failures for job in jobs)
        return Found([], "failed" if failed else "not run")


def row_for(entry: Entry, rows: Sequence[Result]) -> Result | None:
    """The row of the cell's way and shot."""
    wanted = {name: value for name in ("way", "shot") if (value := getattr(entry, name))}
    return next((row for row in rows if wanted.items() <= row.items()), None)


def curve(run: Job | Record, way: int) -> dict[int, float]:
    """Validation accuracy at a way, by update."""
    return {
        row["step"]: value
        for row in run.log()
        for name, value in row.items()
        if name.startswith(f"{way}way_")
    }


def _recorded(entry: Entry) -> Found:
    record = find_record(entry.run or "")
    row = record and _row_of(entry, record)
    return Found([row], "recorded", [record]) if record and row else Found([])


def _row_of(entry: Entry, run: Job | Record) -> Result | None:
    row = row_for(entry, run.rows(entry.test))
    if row is None or entry.field != EARLY:
        return row
    # Validations take the place of episodes: two runs have them at the same updates.
    accuracies = curve(run, row["way"])
    early = [value for step, value in accuracies.items() if 5 * step <= max(accuracies)]
    return {**row, **summary(EARLY, early)} if early else None
