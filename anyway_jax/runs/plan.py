"""The one form of planned runs: a table whose cells each name a run, a test and a figure.

The papers' tables, their claims, a sweep and the manual's results are all such cells. A `Plan` has
a job for each run, however many cells need it, and a `Lookup` finds each cell's figure again.
"""

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError, RunError, WriteError
from anyway_jax.evaluation.protocols import Result, summary
from anyway_jax.progress import notice
from anyway_jax.runs import run_folder, shipped
from anyway_jax.runs.jobs import Changes, Job
from anyway_jax.runs.records import Record, read_record, write_record
from anyway_jax.training.loop import Stopped

EARLY = "early"
"""A cell's field: the mean over the validations in the first fifth of training."""


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """What is trained.

    Attributes:
        preset: As for `--config`.
        changes: To the preset.
        name: Of its folders and its record. By default, the preset's.
        starts_from: The run whose weights it starts from, or which is its pre-training.
        records: The folder that keeps our own records of it.
        ships_as: The name of the shipped model that it made, which is then its only record.
        embeds: The data set and the published network whose features it trains on.
    """

    preset: str
    changes: Changes = dataclasses.field(default_factory=dict)
    name: str = ""
    starts_from: "PlannedRun | None" = None
    records: Path | None = None
    ships_as: str = ""
    embeds: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or Path(self.preset.replace(":", "-")).name)

    def recorded_in(self) -> list[Path]:
        """Our records of it: one for each seed, or the shipped model."""
        if self.ships_as:
            return [shipped.FOLDER / self.ships_as]
        names = (self.name, f"{self.name}-seed*")
        return sorted(one for name in names if self.records for one in self.records.glob(name))


@dataclasses.dataclass(frozen=True)
class Entry:
    """A cell with one figure.

    Attributes:
        run: None for a figure that the paper quotes from another.
        test: The `eval.*` keys in which its test differs from the run's own.
        way: Picks the test's row, if it has several.
        shot: Likewise.
        field: The row's figure. `EARLY` takes validation accuracy at `way` instead.
        published: The paper's, in % or for clustering from 0 to 1. Its plots have none.
    """

    run: PlannedRun | None
    test: Changes = dataclasses.field(default_factory=dict)
    way: int | None = None
    shot: int | None = None
    field: str = "accuracy"
    published: float | None = None

    @property
    def units(self) -> tuple[int, int]:
        """The factor from a row's figure to the paper's, and the decimals to show."""
        return (100, 2) if self.field in ("accuracy", EARLY) else (1, 3)

    def under(self, **test: object) -> "Entry":
        """The same cell with more `eval.*` keys, whose dots are written as two underscores."""
        keys = {f"eval.{key.replace('__', '.')}": value for key, value in test.items()}
        return dataclasses.replace(self, test={**self.test, **keys})

    def row_in(self, rows: Sequence[Result]) -> Result | None:
        """The row of its way and shot."""
        wanted = {name: value for name in ("way", "shot") if (value := getattr(self, name))}
        return next((row for row in rows if wanted.items() <= row.items()), None)


@dataclasses.dataclass(frozen=True)
class Derived:
    """A cell whose text a function makes, from what is `Found` for each of some entries."""

    text: Callable[..., str]
    entries: Sequence[Entry]


Line = tuple[str, Sequence[Entry | Derived | str]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Cells in lines and columns. A paper's has its order, and its names for the methods.

    Attributes:
        title: What it shows.
        headers: The first is over the lines' names.
        lines: Each with a name. A cell may also be plain text.
        note: What a reader must know to compare the two figures of a cell.
        axis: For a plot, what the headers' numbers count; "updates" plots the validation logs.
    """

    title: str
    headers: Sequence[str]
    lines: Sequence[Line]
    note: str = ""
    axis: str | None = None

    def entries(self) -> Iterator[Entry]:
        """Those of every cell."""
        for cell in (cell for _, cells in self.lines for cell in cells):
            if not isinstance(cell, str):
                yield from cell.entries if isinstance(cell, Derived) else [cell]


class Plan:
    """The jobs behind some cells.

    Args:
        entries: The cells.
        workdir: Holds the runs.
        seeds: Each run is made with each.
        changes: The user's, to every run.
        only: A pattern for the folders' names of the jobs that are chosen. By default, all are.
        folders: Where in `workdir` a run of some name and seed is.

    Attributes:
        jobs: By the run's name, one for each seed.
        chains: The chosen jobs after those that they start from, in lists that need no other.
        failures: The jobs that could not be finished.
    """

    def __init__(
        self,
        entries: Iterable[Entry],
        workdir: Path,
        seeds: Sequence[int],
        changes: Changes,
        only: str | None = None,
        folders: str = "runs/{name}-seed{seed}",
    ) -> None:
        self.workdir, self.changes, self.failures = workdir, changes, list[Job]()
        self._runs, tests = _runs_and_tests(entries)
        if any("seed" in one for one in (changes, *(run.changes for run in self._runs.values()))):
            raise InputError("Each run is made with every seed. Give them with --seeds.")
        self.jobs: dict[str, list[Job]] = {name: [] for name in self._runs}
        for seed in seeds:
            for name, run in self._runs.items():
                own = _for_features(run.embeds, workdir, changes) if run.embeds else changes
                job = Job(
                    preset=run.preset,
                    changes={**run.changes, **own, "seed": seed},
                    embeds=run.embeds,
                    folder=workdir / folders.format(name=name, seed=seed),
                    aside=workdir / "earlier_runs",
                    tests=tests[name],
                    last_word={k: v for k, v in changes.items() if k.startswith("eval.")},
                    starts_from=self.jobs[run.starts_from.name][-1] if run.starts_from else None,
                )
                self.jobs[name].append(job)
        by_seed = [job for jobs in zip(*self.jobs.values(), strict=True) for job in jobs]
        pattern = f"*{(only or '').replace(':', '-')}*"
        self._chosen = [job for job in by_seed if fnmatch.fnmatch(job.folder.name, pattern)]
        if by_seed and not self._chosen:
            example = by_seed[0].folder.name
            raise InputError(f"No run matches --only={only}. Their names are like {example}.")
        chains: dict[Job, list[Job]] = {}
        for lineage in map(_lineage, self._chosen):
            chain = chains.setdefault(lineage[0], [])
            chain += [job for job in lineage if job not in chain]
        self.chains = list(chains.values())

    def finish(self, chain: Sequence[Job], also: tuple[type[Exception], ...] = ()) -> None:
        """Does what is missing. A run that diverges, or raises one of `also`, fails alone."""
        failing: tuple[type[Exception], ...] = (RunError, *also)
        for job in chain:
            try:
                served = (other for other in chain if job in _lineage(other))
                needed = any(one.missing_tests(one.record()) for one in served)
                if needed and not set(_lineage(job)) & set(self.failures):
                    notice(f"\n{job.folder.name}")
                    job.finish()
                elif (job.folder / run_folder.CONFIG).exists():
                    stored = run_folder.read_stored(job.folder)
                    run_folder.warn_of_changed_code(job.config, stored.fingerprints)
            except (Stopped, WriteError):
                raise
            except failing as error:
                notice(f"Error: {error}")
                self.failures.append(job)

    def keep_records(self, folder: Path) -> None:
        """Writes the records of the chosen jobs that are finished."""
        for name, run in self._runs.items():
            for job in self.jobs[name][:1] if run.ships_as else self.jobs[name]:
                if job in self._chosen and (record := job.record()) and record.tests:
                    target = folder / (run.ships_as or job.folder.name)
                    write_record(job.folder, target, ships=bool(run.ships_as))


def _for_features(embeds: tuple[str, str], workdir: Path, changes: Changes) -> Changes:
    """The user's changes without those that are about images, and the file of the features."""
    kept = {k: value for k, value in changes.items() if not k.startswith(("data.", "encoder."))}
    return kept | {"data.dir": str(workdir.absolute() / "features" / f"{'-'.join(embeds)}.npz")}


def _lineage(run: PlannedRun | Job | None) -> list[Any]:
    """The runs that it starts from, the earliest first, and then itself."""
    return [*_lineage(run.starts_from), run] if run else []


def _runs_and_tests(
    entries: Iterable[Entry],
) -> tuple[dict[str, PlannedRun], dict[str, list[Changes]]]:
    """Each run once, after the one that it starts from, and its tests."""
    runs: dict[str, PlannedRun] = {}
    tests: dict[str, list[Changes]] = {}
    for entry in entries:
        for run in _lineage(entry.run):
            if runs.setdefault(run.name, run) != run:
                raise InputError(
                    f"Two different runs are called {run.name}. Name one otherwise, or make their "
                    "tables by two commands, each with its own --workdir."
                )
            own, test = tests.setdefault(run.name, []), entry.test if run is entry.run else {}
            own += [test] * (test not in own)
    return runs, tests


@dataclasses.dataclass(frozen=True)
class Found:
    """A cell's result row from each seed that has one, the records behind them, and a remark."""

    rows: Sequence[Result]
    remark: str = ""
    records: Sequence[Record] = ()


class Lookup:
    """Finds the cells' figures as they are now: in the user's runs, or else in our records.

    Our records stand for the plan alone, so under any change of the user's there are none.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self._own, self._recorded = plan, set[Job](), dict[Record, Job]()
        self._record_of, self._read = functools.cache(Job.record), functools.cache(read_record)

    def __call__(self, *entries: Entry) -> list[Found]:
        """The cells, all from the user's runs or all from our records, so that they compare."""
        found = [self._in_own_runs(entry) for entry in entries]
        if all(one.rows for one in found):
            self._own |= {job for entry in entries for job in self._jobs(entry)}
        elif not self.plan.changes and all(one.remark != "failed" for one in found):
            recorded = [self._in_records(entry) for entry in entries]
            if all(one.rows for one in recorded):
                for entry, one in zip(entries, recorded, strict=True):
                    self._recorded |= dict.fromkeys(one.records, self._jobs(entry)[0])
                return recorded
        return found

    def begun(self, entry: Entry) -> Sequence[Record]:
        """The records behind a cell's figure; without one, those of runs that are under way."""
        return self(entry)[0].records or [*filter(None, map(self._record_of, self._jobs(entry)))]

    def pop_sources(self) -> tuple[set[Job], dict[Record, Job]]:
        """Whose figures it has given out since the last call.

        Those are the user's jobs, and our records, each with the job that it stood in for.
        """
        sources, self._own, self._recorded = (self._own, self._recorded), set(), {}
        return sources

    def _jobs(self, entry: Entry) -> list[Job]:
        return self.plan.jobs[entry.run.name] if entry.run else []

    def _in_own_runs(self, entry: Entry) -> Found:
        if not (jobs := self._jobs(entry)):
            return Found([], "quoted")
        if rows := self._rows(entry, filter(None, map(self._record_of, jobs))):
            seeds = f"{len(rows)} of {len(jobs)} seeds" * (len(rows) < len(jobs))
            return Found(list(rows.values()), seeds, list(rows))
        if lacking := jobs[0].lacks(entry.test):
            return Found([], f"no {lacking} data")
        return Found([], "failed" if set(jobs) & set(self.plan.failures) else "not run")

    def _in_records(self, entry: Entry) -> Found:
        rows = self._rows(entry, map(self._read, entry.run.recorded_in() if entry.run else ()))
        return Found(list(rows.values()), "recorded", list(rows))

    def _rows(self, entry: Entry, records: Iterable[Record]) -> dict[Record, Result]:
        rows: dict[Record, Result] = {}
        for record in records:
            row = entry.row_in(record.rows_of(self._jobs(entry)[0].test_config(entry.test)))
            if row and entry.field == EARLY:
                # Validations take the place of episodes: two runs have them at the same updates.
                curve = record.curve(row["way"])
                early = [value for step, value in curve.items() if 5 * step <= max(curve)]
                row = {**row, **summary(EARLY, early)} if early else None
            rows |= {record: row} if row else {}
        return rows
