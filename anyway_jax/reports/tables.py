"""A report's tables, as Markdown, CSV and LaTeX.

A run's name is whatever its folder is called, and must stay text in every one of them.
"""

import csv
import dataclasses
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from anyway_jax.evaluation.protocols import NO_CLASS
from anyway_jax.reports.comparison import Cell, Difference, one_line, paired
from anyway_jax.reports.published import Published, published_for

_MARKUP = re.compile(r"[\\`*~|<>\[\]$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")

_OTHER_FIGURES = {
    "known_accuracy": "known {:.1%}",
    "unknown_accuracy": "unknown {:.1%}",
    "purity": "purity {:.3f}",
    "clusters": "{:.1f} clusters",
}
_LAST_COLUMNS = ("imbalance", "within_superclass")  # So that the others keep their places.
LEGEND = (
    "Accuracy is in %, and clustering gives the NMI. ± is the 95% interval over test episodes, and "
    "SD the standard deviation over training seeds. A difference is paired on shared episodes, "
    "the run minus the reference; with several seeds, its interval over those follows. "
    "A published figure is for the same method and protocol, whatever the schedule."
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Line:
    """A cell with what it is compared to."""

    cell: Cell
    is_reference: bool
    difference: Difference | None
    published: Published | None


def lines_of(cells: Sequence[Cell], reference: str | None) -> list[Line]:
    """Compares each cell with the one of its condition that has this label, and with the papers."""
    bases = {cell.condition: cell for cell in cells if cell.label == reference}
    return [
        Line(
            cell=cell,
            is_reference=cell.label == reference,
            difference=paired(cell, bases[cell.condition]) if cell.condition in bases else None,
            published=published_for(cell),
        )
        for cell in cells
    ]


def figure(cell: Cell, value: float, ci95: float | None = None, sign: str = "") -> str:
    """A value in the unit of the cell's metric, with its interval."""
    scale, digits = (1, 3) if cell.condition.metric == "nmi" else (100, 2)
    interval = "" if ci95 is None else f" ± {scale * ci95:.{digits}f}"
    return f"{scale * value:{sign}.{digits}f}{interval}"


def as_published(cell: Cell, paper: Published) -> str:
    """A paper's figure, without digits that it does not give."""
    return f"{paper.value * (1 if cell.condition.metric == 'nmi' else 100):g}"


def escape_markdown(text: str) -> str:
    """Keeps text from being read as markup. An underscore within a word is none."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _escape_formula(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would work out."""
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def to_markdown(lines: Sequence[Line]) -> str:
    """A table in GitHub's Markdown."""
    headers, *rows = _shown(lines)
    rows = [[escape_markdown(text) for text in row] for row in rows]
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def to_latex(lines: Sequence[Line]) -> str:
    """A tabular that needs the booktabs package."""
    headers, *rows = _shown(lines)
    table = tabulate(rows, headers, tablefmt="latex_booktabs", disable_numparse=True)
    return table.replace("±", r"$\pm$")


def to_csv(lines: Sequence[Line]) -> str:
    """Every field of every line, unrounded and from 0 to 1."""
    records = [_record(line) for line in lines]
    return _csv([records[0].keys(), *(record.values() for record in records)])


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_escape_formula(one_line(x)) if isinstance(x, str) else x for x in row] for row in rows
    )
    return text.getvalue()


def _shown(lines: Sequence[Line]) -> list[list[str]]:
    """The header and the rows, without columns that are empty."""
    rows = [_texts(line) for line in lines]
    tested = {line.cell.condition for line in lines}
    compared = {line.cell.condition for line in lines if line.difference}
    for line, row in zip(lines, rows, strict=True):
        condition = line.cell.condition
        row["Test"] += condition.apart_from(x for x in tested if str(x) == str(condition))
        if line.is_reference and condition in compared:
            row["Difference"] = "reference"
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    for previous, line, row in zip(lines, lines[1:], rows[1:], strict=False):
        if line.cell.condition == previous.cell.condition:
            row["Test"] = row["Queries"] = ""
    return [headers, *([one_line(row[header]) for header in headers] for row in rows)]


def _texts(line: Line) -> dict[str, str]:
    cell, lead, paper = line.cell, line.difference, line.published
    others = [name for name in _OTHER_FIGURES if name in cell.rows[0]]
    transductive = cell.rows[0]["transductive"]
    return {
        "Test": str(cell.condition),
        "Queries": str(cell.condition.queries or ""),
        "Run": cell.label + (" (transductive)" if transductive else ""),
        "Updates": f"{cell.variant.updates:,}",
        "Seeds": str(len(cell.rows)),
        "Result": figure(cell, cell.mean(), cell.ci95),
        "SD": "" if cell.deviation is None else figure(cell, cell.deviation),
        "Difference": figure(cell, lead.mean, lead.ci95, "+") if lead else "",
        "Over seeds": f"± {figure(cell, lead.seed_ci95)}" if lead and lead.seed_ci95 else "",
        "Published": f"{as_published(cell, paper)} ({paper.source})" if paper else "",
        "Also": ", ".join(_OTHER_FIGURES[name].format(cell.mean(name)) for name in others),
    }


def _record(line: Line) -> dict[str, Any]:
    cell, lead, paper = line.cell, line.difference, line.published
    condition = dataclasses.asdict(cell.condition)
    return {
        "run": cell.label,
        **{name: value for name, value in condition.items() if name not in _LAST_COLUMNS},
        "without_superclasses": " ".join(cell.condition.without_superclasses),
        "transductive": cell.rows[0]["transductive"],
        "updates": cell.variant.updates,
        "seeds": len(cell.rows),
        "episodes": min(row["episodes"] for row in cell.rows),
        "metric": cell.condition.metric,
        "mean": cell.mean(),
        "ci95": cell.ci95,
        "deviation": cell.deviation,
        **{name: cell.mean(name) if name in cell.rows[0] else None for name in _OTHER_FIGURES},
        "reference": lead and lead.reference,
        "difference": lead and lead.mean,
        "difference_ci95": lead and lead.ci95,
        "difference_seed_ci95": lead and lead.seed_ci95,
        "published": paper and paper.value,
        "source": paper and paper.source,
        **{name: condition[name] for name in _LAST_COLUMNS},
    }


class Classes:
    """A cell's answers, summed over its seeds."""

    def __init__(self, cell: Cell) -> None:
        parts = [row["per_class"] for row in cell.rows]
        self.names = [one_line(name) for name in parts[0]["names"]]
        self.queries = np.sum([part["queries"] for part in parts], 0)
        right = [np.nan_to_num(np.array(p["accuracy"], float)) * p["queries"] for p in parts]
        self.accuracy = np.sum(right, 0) / np.maximum(self.queries, 1)
        self.mistakes: list[dict[int, int]] = [{} for _ in self.names]
        for truth, answer, count in (one for part in parts for one in part["confusions"]):
            self.mistakes[truth][answer] = self.mistakes[truth].get(answer, 0) + count

    def name(self, answer: int) -> str:
        return "(rejected)" if answer == NO_CLASS else self.names[answer]

    def worst_first(self) -> list[int]:
        """The classes that had queries."""
        return [int(i) for i in np.argsort(self.accuracy, kind="stable") if self.queries[i]]


def has_classes(cell: Cell) -> bool:
    """Results of earlier releases, and those of clustering and discovery, have none."""
    return all("names" in row.get("per_class", ()) for row in cell.rows)


def classes_csv(cells: Sequence[Cell]) -> str:
    """A line for each class in each test, with what it is most often taken for."""
    rows: list[list[Any]] = [
        ["run", "test", "class", "queries", "accuracy", "taken_for", "taken_share"]
    ]
    for cell in cells:
        classes = Classes(cell)
        for one in classes.worst_first():
            wrong, asked = classes.mistakes[one], classes.queries[one]
            other = max(wrong, key=wrong.__getitem__, default=None)
            taken = ["", ""] if other is None else [classes.name(other), wrong[other] / asked]
            line = [cell.label, str(cell.condition), classes.names[one], asked]
            rows.append([*line, round(classes.accuracy[one], 6), *taken])
    return _csv(rows)
