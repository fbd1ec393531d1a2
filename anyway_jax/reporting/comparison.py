"""Figures over seeds, and differences on shared episodes."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import stats

from anyway_jax.evaluation.statistics import mean_and_ci95
from anyway_jax.reporting.runs import Arm

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True, order=True, kw_only=True)
class Trial:
    """What was tested. Only figures of one trial can be compared."""

    dataset: str
    split: str
    protocol: str
    subclasses: int = 0
    balanced: bool = True
    without_superclasses: tuple[str, ...] = ()
    unlabelled: int = 0
    distractors: int = 0
    way: int
    shot: int
    queries: int = 0
    fingerprint: str

    @classmethod
    def of(cls, row: Row) -> Self:
        values = {f.name: row[f.name] for f in dataclasses.fields(cls) if f.name in row}
        values["without_superclasses"] = tuple(row.get("without_superclasses", ()))
        return cls(**values)

    @property
    def metric(self) -> str:
        return "nmi" if self.protocol == "clustering" else "accuracy"

    @property
    def setting(self) -> str:
        """The trial in words, apart from its way and shot."""
        parts = [f"{self.dataset} {self.split}"]
        if self.protocol != "episodic":
            parts.append(self.protocol.replace("_", " "))
        if self.subclasses:
            parts.append(f"{self.subclasses} sub-classes" + ("" if self.balanced else " pooled"))
        if self.unlabelled and self.protocol == "episodic":
            parts.append(f"{self.unlabelled} unlabelled, {self.distractors} distractors")
        return ", ".join(parts)

    def __str__(self) -> str:
        if self.protocol == "clustering":
            return f"{self.setting}, {self.way} classes"
        return f"{self.setting}, {self.way}-way {self.shot}-shot"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """One arm in one trial, under one choice of test-time settings, with a row per seed."""

    arm: Arm
    label: str
    trial: Trial
    rows: tuple[Row, ...]

    def mean(self, field: str | None = None) -> float:
        """The mean over seeds of the trial's metric, or of another field of the rows."""
        return statistics.fmean(row[field or self.trial.metric] for row in self.rows)

    @property
    def deviation(self) -> float | None:
        """The standard deviation over seeds."""
        figures = [row[self.trial.metric] for row in self.rows]
        return statistics.stdev(figures) if len(figures) > 1 else None

    @property
    def ci95(self) -> float | None:
        """The 95% interval of the mean over episodes. It does not cover other training seeds."""
        if len(self.rows) == 1:
            return self.rows[0]["ci95"]
        scores = self.scores
        return None if scores is None else mean_and_ci95(scores)[1]

    @property
    def scores(self) -> np.ndarray | None:
        """Each episode's score, averaged over seeds, for the episodes that all seeds faced."""
        if len({row["seed"] for row in self.rows}) > 1:
            return None
        shared = min(len(row["scores"]) for row in self.rows)
        return np.mean([row["scores"][:shared] for row in self.rows], axis=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """The mean by which a cell leads its reference, with 95% intervals over episodes and seeds."""

    reference: str
    mean: float
    ci95: float | None
    seed_ci95: float | None
    episodes: int


def cells_of(arms: Sequence[Arm]) -> list[Cell]:
    """Every cell, by trial and then in the order of the arms.

    Of a run's rows for one trial, those of its own `eval.seed` come first, then the most episodes.
    """
    cells = []
    for arm in arms:
        found: dict[tuple[Trial, str], dict[int, Row]] = {}
        for number, run in enumerate(arm.runs):
            own = run.config["eval.seed"]
            for row in sorted(run.rows, key=lambda row: (row["seed"] == own, row["episodes"])):
                found.setdefault((Trial.of(row), _label(arm, row)), {})[number] = row
        cells += [
            Cell(arm=arm, label=label, trial=trial, rows=tuple(rows.values()))
            for (trial, label), rows in sorted(found.items())
        ]
    return sorted(cells, key=lambda cell: cell.trial)


def paired(cell: Cell, reference: Cell) -> Difference | None:
    """The difference episode by episode, or None if the two did not face the same episodes."""
    ours, theirs = cell.scores, reference.scores
    same = cell.trial == reference.trial and cell.rows[0]["seed"] == reference.rows[0]["seed"]
    if cell is reference or not same or ours is None or theirs is None:
        return None
    shared = min(len(ours), len(theirs))
    mean, ci95 = mean_and_ci95(ours[:shared] - theirs[:shared])
    by_seed = [[np.mean(row["scores"][:shared]) for row in one.rows] for one in (cell, reference)]
    return Difference(
        reference=reference.label, mean=mean, ci95=ci95, seed_ci95=_welch(by_seed), episodes=shared
    )


def _welch(samples: Sequence[Sequence[Any]]) -> float | None:
    """The half-width of Welch's 95% interval for the difference of two means."""
    if min(map(len, samples)) < 2:
        return None
    parts = np.array([np.var(sample, ddof=1) / len(sample) for sample in samples])
    if not parts.any():
        return 0.0
    freedom = parts.sum() ** 2 / np.sum(parts**2 / [len(sample) - 1 for sample in samples])
    return float(stats.t.ppf(0.975, freedom) * np.sqrt(parts.sum()))


def _label(arm: Arm, row: Row) -> str:
    if row["settings"] == arm.test_settings:
        return arm.label
    changes = [f"{name}={value}" for name, value in sorted(row["settings"].items())]
    return ", ".join([arm.label, *(changes or ["as trained"])])
