"""A report's table, as Markdown, CSV and LaTeX."""

import csv
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from anyway_jax.reports.comparison import Cell, Difference, paired
from anyway_jax.reports.names import escape_formula, escape_markdown, one_line
from anyway_jax.reports.published import Published, published_for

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
    records = [
        {k: escape_formula(one_line(v)) if isinstance(v, str) else v for k, v in record.items()}
        for record in map(_record, lines)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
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
