"""Looking figures up in the records of the runs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from plan import RECORDS, SHIPPED
from tabulate import tabulate

from anyway_jax.reports.comparison import Cell, cells_of, paired
from anyway_jax.reports.runs import Variant, find_runs, group_by_seed
from anyway_jax.reports.tables import figure

NOT_RUN = "not run"
_PLAIN = {"protocol": "episodic", "way": 5, "shot": 1, "unlabelled": 0, "subclasses": 0}


@functools.cache
def variant(name: str) -> Variant | None:
    """The run of that name, or its runs `name-seed0`, `name-seed1` and so on."""
    folders = [*SHIPPED.glob(name), *RECORDS.glob(name), *sorted(RECORDS.glob(f"{name}-seed*"))]
    if not folders:
        return None
    [found] = group_by_seed(find_runs(folders))
    return found


@functools.cache
def cells(name: str) -> list[Cell]:
    found = variant(name)
    return cells_of([found]) if found else []


def cell(name: str, settings: dict[str, Any] | None = None, **condition: Any) -> Cell | None:
    """A run's result in a test: by default 5-way 1-shot, on test classes of its own data set."""
    found = [
        one
        for one in cells(name)
        if one.rows[0]["settings"] == {**one.variant.test_settings, **(settings or {})}
        and all(
            getattr(one.condition, field) == value
            for field, value in {
                **_PLAIN,
                "split": "test",
                "dataset": one.variant.config["data.name"],
                **condition,
            }.items()
        )
    ]
    return max(found, key=lambda one: one.rows[0]["episodes"], default=None)


def measured(one: Cell | None) -> str:
    """The mean and its interval, with the deviation over seeds if there are several."""
    if one is None:
        return NOT_RUN
    spread = "" if one.deviation is None else f" (SD {figure(one, one.deviation)})"
    return figure(one, one.mean(), one.ci95) + spread


def mean(one: Cell | None, field: str | None = None, form: str = "{:.1f}", scale: int = 100) -> str:
    return form.format(scale * one.mean(field)) if one else NOT_RUN


def lead(one: Cell | None, reference: Cell | None) -> str:
    """The paired difference."""
    if one is None or reference is None:
        return NOT_RUN
    difference = paired(one, reference)
    assert difference is not None, f"{one.label} and {reference.label} faced other episodes"
    seeds = f" (over seeds ± {figure(one, difference.seed_ci95)})" if difference.seed_ci95 else ""
    return figure(one, difference.mean, difference.ci95, "+") + seeds


def updates(name: str) -> str:
    found = variant(name)
    return f"{found.updates:,}" if found else NOT_RUN


def hours(name: str) -> str:
    """The time of the run's own updates, compiling included, by its log."""
    found = variant(name)
    if found is None:
        return NOT_RUN
    rows = [row for row in found.runs[0].metrics if row["split"] == "train"]
    counts = np.diff([0, *(row["step"] for row in rows)])
    return f"{counts @ [row['seconds_per_step'] for row in rows] / 3600:.2f}"


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)
