"""What a paper says in words, and weighing it by the runs' paired differences."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from anyway_jax.evaluation.protocols import Result
from anyway_jax.reports.comparison import difference, interval, seed_interval
from anyway_jax.runs.plan import Entry, Lookup, Table

HOLDS, FAILS, CLOSE, NOT_RUN = "holds", "does not hold", "too close to tell", "not run"
HEADERS = ("Claim", "Published", "Ours, and the lead", "Lead needed", "Verdict")
LEGEND = (
    "A lead is the first figure less the second, with its 95% interval over the test episodes that "
    "both faced; * marks one that could not be paired. With several seeds, the interval over seeds "
    "counts if it is wider. A claim holds if each of its intervals lies above the lead that it "
    "needs, and does not hold if one lies below. Another seed could change a near verdict."
)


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
    """All of a paper's claims, what a reader must know to weigh them, and tables of our own."""

    title: str
    claims: Sequence[Claim]
    note: str = ""
    tables: Sequence[Table] = ()

    def entries(self) -> Iterator[Entry]:
        """The cells of every claim and table."""
        parts: list[Claim | Table] = [*self.claims, *self.tables]
        return (entry for part in parts for entry in part.entries())


class Lead(NamedTuple):
    """By how much one side leads, with the half-width of its 95% interval."""

    mean: float
    ci95: float
    paired: bool = True


def claim_cells(claim: Claim, lookup: Lookup) -> list[str]:
    """The claim's row under `HEADERS`."""
    texts, verdicts = [], []
    for name, sides in claim.comparisons.items():
        text, verdict = _compared(*sides, claim.least, lookup)
        texts.append(f"{name}: {text}")
        verdicts.append(verdict)
    verdict = min(verdicts, key=(FAILS, NOT_RUN, CLOSE, HOLDS).index)
    ours = "; ".join(texts)
    return [claim.words, claim.evidence or _published(claim), ours, f"{claim.least:g}", verdict]


def lead_of(rows: Sequence[Result], rival: Sequence[Result] | float, field: str) -> Lead:
    """The lead of a cell's rows, one for each seed, over a rival's or over a level."""
    ours = [row[field] for row in rows]
    if isinstance(rival, float | int):
        width = max(_own_interval(rows), seed_interval([ours]) or 0.0)
        return Lead(statistics.fmean(ours) - rival, width)
    theirs = [row[field] for row in rival]
    over_seeds = seed_interval([ours, theirs]) or 0.0
    if (found := difference(rows, rival)) and found.ci95 is not None:
        return Lead(found.mean, max(found.ci95, over_seeds))
    width = max(math.hypot(_own_interval(rows), _own_interval(rival)), over_seeds)
    return Lead(statistics.fmean(ours) - statistics.fmean(theirs), width, paired=False)


def verdict_on(lead: Lead, least: float) -> str:
    """Where the lead's interval lies, against the least that the claim needs."""
    if lead.mean - lead.ci95 > least:
        return HOLDS
    return FAILS if lead.mean + lead.ci95 < least else CLOSE


def _own_interval(rows: Sequence[Result]) -> float:
    """A test of one episode has its interval over queries, which seeds cannot pool."""
    widths = [interval(rows)] if len(rows[0]["scores"]) > 1 else [row["ci95"] for row in rows]
    return max(math.inf if width is None else width for width in widths)


def _compared(ours: Entry, rival: Entry | float, least: float, lookup: Lookup) -> tuple[str, str]:
    """One comparison's text and verdict."""
    found = lookup(ours, rival) if isinstance(rival, Entry) else lookup(ours)
    if lacking := [one.remark for one in found if not one.rows]:
        return lacking[0], NOT_RUN
    scale, digits = ours.units
    means = [scale * statistics.fmean(row[ours.field] for row in one.rows) for one in found]
    other = found[1].rows if isinstance(rival, Entry) else rival / scale
    lead = lead_of(found[0].rows, other, ours.field)
    against = f"{means[1]:.{digits}f}" if isinstance(rival, Entry) else f"{rival:g}"
    figures = f"{scale * lead.mean:+.{digits}f} ± {scale * lead.ci95:.{digits}f}"
    text = f"{means[0]:.{digits}f} against {against}, {figures}{'' if lead.paired else '*'}"
    remarks = ", ".join(dict.fromkeys(one.remark for one in found if one.remark))
    return text + f" ({remarks})" * bool(remarks), verdict_on(lead, least / scale)


def _published(claim: Claim) -> str:
    def figures(sides: tuple[Entry, Entry | float]) -> str:
        return " against ".join(f"{one.published:g}" for one in sides if isinstance(one, Entry))

    return "; ".join(map(figures, claim.comparisons.values()))
