"""A paper's table, figure or claims, as the runs and tests behind each of its cells."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anyway_jax.runs.config import flattened
from anyway_jax.runs.presets import load_config

Changes = Mapping[str, Any]

EARLY = "early"
"""The mean over the validations in the first fifth of training."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One cell.

    Attributes:
        run: The preset that is trained. None for a figure that the paper quotes from another.
        test: The `eval.*` keys in which its test differs from the preset's own.
        way: Picks the test's row, if it has several.
        shot: Likewise.
        field: The row's figure. `EARLY` takes validation accuracy at `way` instead.
        published: The paper's, in % or for clustering from 0 to 1. Its plots have none.
        starts_from: The preset whose trained weights `run` starts from.
    """

    run: str | None
    test: Changes = dataclasses.field(default_factory=dict)
    way: int | None = None
    shot: int | None = None
    field: str = "accuracy"
    published: float | None = None
    starts_from: str | None = None

    @property
    def units(self) -> tuple[int, int]:
        """The factor from a row's figure to the paper's, and the decimals to show."""
        return (100, 2) if self.field in ("accuracy", EARLY) else (1, 3)


Line = tuple[str, Sequence[Entry | None]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The cells in the paper's own order, under its own names for the methods.

    Attributes:
        title: What it shows.
        headers: The first is over the lines' names.
        lines: Each with a name. None is a cell that the paper leaves empty.
        note: What a reader must know to compare the two figures of a cell.
        axis: For a plot, what the headers' numbers count; "updates" plots the validation logs.
    """

    title: str
    headers: Sequence[str]
    lines: Sequence[Line]
    note: str = ""
    axis: str | None = None

    def entries(self) -> Iterator[Entry]:
        """The cells that have a run."""
        return (entry for _, cells in self.lines for entry in cells if entry and entry.run)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Claim:
    """What a paper says in words, as comparisons that must all come out for it.

    Attributes:
        words: The claim, with its place in the paper.
        comparisons: By name, the cell that should lead and its rival. A rival that is a number
            is a level to reach, such as chance, in the units of `Entry.published`.
        least: The lead that it takes, in those units. Below 0, it is enough to come so near.
        evidence: The paper's, where that is not the cells' own published figures.
    """

    words: str
    comparisons: Mapping[str, tuple[Entry, Entry | float]]
    least: float = 0.0
    evidence: str = ""

    def entries(self) -> Iterator[Entry]:
        """The cells on both sides."""
        sides = (side for pair in self.comparisons.values() for side in pair)
        return (side for side in sides if isinstance(side, Entry))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scoreboard:
    """All of a paper's claims. `note` is what a reader must know to weigh the verdicts."""

    title: str
    claims: Sequence[Claim]
    note: str = ""

    def entries(self) -> Iterator[Entry]:
        """The cells of every claim."""
        return (entry for claim in self.claims for entry in claim.entries())


def test_of(preset: str, run: str) -> Changes:
    """The `eval.*` keys that turn the test of the preset `run` into that of another."""
    own, other = flattened(load_config(run)), flattened(load_config(preset))
    return {k: v for k, v in other.items() if k.startswith("eval.") and own.get(k, ...) != v}
