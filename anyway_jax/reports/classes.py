"""Results class by class: a table of all classes, and a picture of the confusions."""

import csv
import io
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from anyway_jax.evaluation.per_class import NO_CLASS
from anyway_jax.reports.comparison import Cell
from anyway_jax.reports.names import escape_formula, one_line

_MOST_SHOWN = 30
_REJECTED = "(rejected)"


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
        return _REJECTED if answer == NO_CLASS else self.names[answer]

    def worst_first(self) -> list[int]:
        """The classes that had queries."""
        return [int(i) for i in np.argsort(self.accuracy, kind="stable") if self.queries[i]]


def has_classes(cell: Cell) -> bool:
    """Results of earlier releases, and those of clustering and discovery, have none."""
    return all("names" in row.get("per_class", ()) for row in cell.rows)


def to_csv(cells: Sequence[Cell]) -> str:
    """A line for each class in each test, with what it is most often taken for."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["run", "test", "class", "queries", "accuracy", "taken_for", "taken_share"])
    for cell in cells:
        classes = Classes(cell)
        for one in classes.worst_first():
            wrong, asked = classes.mistakes[one], classes.queries[one]
            other = max(wrong, key=wrong.__getitem__, default=None)
            taken = ["", ""] if other is None else [classes.name(other), wrong[other] / asked]
            line = [cell.label, str(cell.condition), classes.names[one], asked]
            line += [round(classes.accuracy[one], 6), *taken]
            writer.writerow(escape_formula(x) if isinstance(x, str) else x for x in line)
    return text.getvalue()


def confusion_picture(cell: Cell) -> Figure:
    """For the classes that did worst, the share of their queries that went to each other class."""
    classes = Classes(cell)
    rows = classes.worst_first()[:_MOST_SHOWN]
    drawn: dict[int, int] = {}
    for answer, count in (pair for one in rows for pair in classes.mistakes[one].items()):
        drawn[answer] = drawn.get(answer, 0) + count
    columns = [*rows, *[NO_CLASS] * (NO_CLASS in drawn)]
    if len(classes.names) > _MOST_SHOWN:
        columns = sorted(drawn, key=drawn.__getitem__, reverse=True)[:_MOST_SHOWN] or rows
    counts = [[classes.mistakes[one].get(other, 0) for other in columns] for one in rows]
    shares = 100 * np.array(counts) / classes.queries[rows, None]

    def label(name: str) -> str:
        return (name if len(name) <= 28 else f"…{name[-27:]}").replace("$", r"\$")

    figure = Figure((4.5 + 0.22 * len(columns), 3 + 0.22 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=max(shares.max(), 1), aspect="auto")
    figure.colorbar(picture, label="share of the class's queries (%)")
    named = [f"{label(classes.names[one])}  {classes.accuracy[one]:.0%}" for one in rows]
    axes.set_yticks(range(len(rows)), named, fontsize=8)
    given = [label(classes.name(other)) for other in columns]
    axes.set_xticks(range(len(columns)), given, rotation=90, fontsize=8)
    axes.set(xlabel="wrongly taken for", ylabel="class, with its accuracy")
    figure.suptitle(textwrap.fill(str(cell.condition), 60).replace("$", r"\$"), fontsize=10)
    return figure
