"""Runs grouped by seed, their figures over those seeds, and differences on shared episodes."""

import collections
import dataclasses
import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import stats

from anyway_jax.errors import InputError, unknown_name
from anyway_jax.evaluation.protocols import Result, mean_and_ci95
from anyway_jax.runs import run_folder
from anyway_jax.runs.config import Flat
from anyway_jax.runs.evaluating import tested_settings
from anyway_jax.runs.records import Record

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_SEED = re.compile(r"[-_, ]*seed[-_=]?\d+")
_DIGEST = re.compile(r"-[0-9a-f]{8}$")
_MOST_KEYS_IN_LABEL = 3
_SHARED = ("train", run_folder.START, run_folder.RESCHEDULED)


def one_line(text: str) -> str:
    """Spells line breaks, other control characters and bytes that are not UTF-8 as escapes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Variant:
    """Runs of one config, training set and start, each with its own seed."""

    label: str
    runs: tuple[Record, ...]

    @property
    def config(self) -> Flat:
        return self.runs[0].config

    @property
    def updates(self) -> int:
        return self.runs[0].updates

    @property
    def test_settings(self) -> dict[str, Any]:
        """The config's own `eval.learner` and `eval.head` settings."""
        return tested_settings(self.config)


def group_by_seed(runs: Sequence[Record]) -> list[Variant]:
    """The variants, in the order of their first runs. A repeated seed starts another variant."""
    groups: dict[tuple[str, int], list[Record]] = {}
    repeats: collections.Counter[tuple[str, int]] = collections.Counter()
    for run in runs:
        recipe = json.dumps([_recipe(run), *map(run.fingerprints.get, _SHARED)], sort_keys=True)
        groups.setdefault((recipe, repeats[recipe, run.config["seed"]]), []).append(run)
        repeats[recipe, run.config["seed"]] += 1

    variants, taken = [], collections.Counter[str]()
    for group in groups.values():
        label = one_line(_folder_label(group) or _config_label(group[0], runs))
        taken[label] += 1
        label += f" ({taken[label]})" if taken[label] > 1 else ""
        variants.append(Variant(label=label, runs=tuple(group)))
    return variants


def _recipe(run: Record) -> Flat:
    recipe = run_folder.identity(run.config) | {"train.steps": run.updates}
    return {key: value for key, value in recipe.items() if key != "seed"}


def _folder_label(group: Sequence[Record]) -> str | None:
    """The name that the user gave these runs, without their seeds."""
    names = {
        _SEED.sub("", run.folder.name).strip("-_, ") or run.folder.parent.name for run in group
    }
    name = names.pop()
    return None if names or _DIGEST.search(name) else name


def _config_label(run: Record, runs: Sequence[Record]) -> str:
    """The learner, and the settings that tell this run from others of that learner."""
    own = _recipe(run)
    peers = [peer for peer in map(_recipe, runs) if peer["learner.name"] == own["learner.name"]]
    keys = [key for key, value in own.items() if any(peer.get(key) != value for peer in peers)]
    settings = [f"{key}={own[key]}" for key in keys[:_MOST_KEYS_IN_LABEL]]
    return " ".join([own["learner.name"].rpartition(":")[2], *settings])


@dataclasses.dataclass(frozen=True, order=True, kw_only=True)
class Condition:
    """What was tested. Only figures of one condition can be compared."""

    dataset: str
    split: str
    protocol: str
    subclasses: int = 0
    balanced: bool = True
    without_superclasses: tuple[str, ...] = ()
    unlabelled: int = 0
    distractors: int = 0
    imbalance: float = 0.0
    within_superclass: bool = False
    way: int
    shot: int
    queries: int = 0
    fingerprint: str

    @classmethod
    def of(cls, row: Result) -> Self:
        values = {f.name: row[f.name] for f in dataclasses.fields(cls) if f.name in row}
        values["without_superclasses"] = tuple(row.get("without_superclasses", ()))
        return cls(**values)

    @property
    def metric(self) -> str:
        return "nmi" if self.protocol == "clustering" else "accuracy"

    @property
    def setting(self) -> str:
        """The condition in words, apart from its way and shot."""
        parts = [f"{self.dataset} {self.split}"]
        if self.protocol != "episodic":
            parts.append(self.protocol.replace("_", " "))
        if self.subclasses:
            parts.append(f"{self.subclasses} sub-classes" + ("" if self.balanced else " pooled"))
        if self.unlabelled and self.protocol == "episodic":
            parts.append(f"{self.unlabelled} unlabelled, {self.distractors} distractors")
        if self.imbalance:
            parts.append(f"Dirichlet({self.imbalance:g}) queries")
        if self.within_superclass:
            parts.append("within a super-class")
        return ", ".join(parts)

    def apart_from(self, namesakes: Iterable[Self]) -> str:
        """Words to append, which tell this condition from others that read the same."""
        columns = zip(self._details, *(one._details for one in namesakes), strict=True)
        return "".join(f", {own}" for own, *others in columns if set(others) - {own})

    @property
    def _details(self) -> tuple[str, ...]:
        left_out = " or ".join(self.without_superclasses)
        return (
            f"without {left_out}" if left_out else "all super-classes",
            f"{self.unlabelled} unlabelled",
            f"images {self.fingerprint[:8]}",
        )

    def __str__(self) -> str:
        if self.protocol == "clustering":
            return f"{self.setting}, {self.way} classes"
        if self.protocol == "meta_dataset":
            return f"{self.setting}, up to {self.way} ways"
        return f"{self.setting}, {self.way}-way {self.shot}-shot"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """One variant in one condition, under one choice of test-time settings, with a row per seed."""

    variant: Variant
    label: str
    condition: Condition
    rows: tuple[Result, ...]

    def mean(self, field: str | None = None) -> float:
        """The mean over seeds of the condition's metric, or of another field of the rows."""
        return statistics.fmean(row[field or self.condition.metric] for row in self.rows)

    @property
    def deviation(self) -> float | None:
        """The standard deviation over seeds."""
        figures = [row[self.condition.metric] for row in self.rows]
        return statistics.stdev(figures) if len(figures) > 1 else None

    @property
    def ci95(self) -> float | None:
        """The 95% interval of the mean over episodes. It does not cover other training seeds."""
        return interval(self.rows)


def interval(rows: Sequence[Result]) -> float | None:
    """The 95% interval over episodes of the mean of one test's rows, one from each seed."""
    if len(rows) == 1:
        return rows[0]["ci95"]
    scores = _scores(rows)
    return None if scores is None else mean_and_ci95(scores)[1]


def _scores(rows: Sequence[Result]) -> np.ndarray | None:
    """Each episode's score, averaged over seeds, for the episodes that all seeds faced."""
    if len({row["seed"] for row in rows}) > 1:
        return None
    shared = min(len(row["scores"]) for row in rows)
    return np.mean([row["scores"][:shared] for row in rows], axis=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """The mean by which a cell leads its reference, with 95% intervals over episodes and seeds."""

    reference: str
    mean: float
    ci95: float | None
    seed_ci95: float | None
    episodes: int


def cells_of(variants: Sequence[Variant]) -> list[Cell]:
    """Every cell, by condition and then in the order of the variants.

    Of a run's rows for a condition, those of its own `eval.seed` come first, then the longest.
    """
    cells = []
    for variant in variants:
        found: dict[tuple[Condition, str], dict[int, Result]] = {}
        for number, run in enumerate(variant.runs):
            own = run.config["eval.seed"]
            for row in sorted(run.rows, key=lambda row: (row["seed"] == own, row["episodes"])):
                found.setdefault((Condition.of(row), _label(variant, row)), {})[number] = row
        cells += [
            Cell(variant=variant, label=label, condition=condition, rows=tuple(rows.values()))
            for (condition, label), rows in sorted(found.items())
        ]
    return sorted(cells, key=lambda cell: cell.condition)


def paired(cell: Cell, reference: Cell) -> Difference | None:
    """The difference episode by episode, or None if the two did not face the same episodes."""
    return None if cell is reference else difference(cell.rows, reference.rows, reference.label)


def difference(
    rows: Sequence[Result], others: Sequence[Result], reference: str = ""
) -> Difference | None:
    """`paired`, for each side's rows."""
    ours, theirs = _scores(rows), _scores(others)
    same = Condition.of(rows[0]) == Condition.of(others[0]) and rows[0]["seed"] == others[0]["seed"]
    if not same or ours is None or theirs is None:
        return None
    shared = min(len(ours), len(theirs))
    mean, ci95 = mean_and_ci95(ours[:shared] - theirs[:shared])
    by_seed = [[np.mean(row["scores"][:shared]) for row in side] for side in (rows, others)]
    return Difference(
        reference=reference, mean=mean, ci95=ci95, seed_ci95=seed_interval(by_seed), episodes=shared
    )


def seed_interval(samples: Sequence[Sequence[Any]]) -> float | None:
    """The half-width of Welch's 95% interval for the difference of two means, or for one."""
    if min(map(len, samples)) < 2:
        return None
    parts = np.array([np.var(sample, ddof=1) / len(sample) for sample in samples])
    if not parts.any():
        return 0.0
    freedom = parts.sum() ** 2 / np.sum(parts**2 / [len(sample) - 1 for sample in samples])
    return float(stats.t.ppf(0.975, freedom) * np.sqrt(parts.sum()))


def _label(variant: Variant, row: Result) -> str:
    if row["settings"] == variant.test_settings:
        return variant.label
    changes = [f"{name}={value}" for name, value in sorted(row["settings"].items())]
    return ", ".join([variant.label, *(changes or ["as trained"])])


def choose_reference(
    variants: Sequence[Variant], cells: Sequence[Cell], name: str | None
) -> str | None:
    """The reference's label. `name` is a label or a run's folder; by default, the first tested run.

    None if no run has been tested.
    """
    if name is None:
        return next(filter(None, (_own_label(variant, cells) for variant in variants)), None)
    labels = {cell.label for cell in cells}
    if one_line(name) in labels:
        return one_line(name)
    place = Path(name).expanduser().resolve()
    named = [
        variant
        for variant in variants
        if name == variant.label or any(run.folder.is_relative_to(place) for run in variant.runs)
    ]
    if not named:
        raise unknown_name("reference", name, labels or [variant.label for variant in variants])
    if len(named) > 1:
        listed = ", ".join(variant.label for variant in named)
        raise InputError(f"The reference {name} holds several runs. Name one of: {listed}.")
    if not (label := _own_label(named[0], cells)):
        raise InputError(f"The reference {name} has no test results yet. Name another run.")
    return label


def _own_label(variant: Variant, cells: Sequence[Cell]) -> str | None:
    """The variant under its own test settings, if it was tested so."""
    labels = [cell.label for cell in cells if cell.variant is variant]
    return variant.label if variant.label in labels else next(iter(labels), None)
