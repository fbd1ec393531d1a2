"""Result rows as a table for the terminal."""

import itertools
from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from anyway_jax.runs.results import Results


def _percent(value: float) -> str:
    return f"{100 * value:.2f}"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "way": ("way", str),
    "shot": ("shot", str),
    "unlabelled": ("unlabelled", str),
    "distractors": ("distractors", str),
    "subclasses": ("sub-classes", str),
    "imbalance": ("Dirichlet", "{:g}".format),
    "mean_way": ("mean way", "{:.1f}".format),
    "mean_support": ("mean support", "{:.0f}".format),
    "seen_classes": ("classes trained on", str),
    "episodes": ("episodes", str),
    "known_accuracy": ("known %", _percent),
    "unknown_accuracy": ("unknown %", _percent),
    "purity": ("purity", "{:.3f}".format),
    "clusters": ("clusters", "{:.1f}".format),
    "threshold": ("lambda", "{:.3g}".format),
}


def print_results(rows: Results) -> None:
    """Prints one table per data set and protocol, on standard output."""
    console = Console(markup=False, highlight=False, soft_wrap=True)
    console.width = max(console.width, 120)
    for _, group in itertools.groupby(rows, key=lambda row: (row["fingerprint"], row["protocol"])):
        same = list(group)
        console.print(_title(same[0]))
        console.print(_table(same))


def _title(row: dict[str, Any]) -> str:
    kind = "transductive" if row["transductive"] else "inductive"
    changed = "".join(f", {name}={value}" for name, value in row["settings"].items())
    return (
        f"\n{row['learner']} (step {row['step']}{changed}) on {row['dataset']}, "
        f"{row['split']} split: {row['protocol']}, {kind}"
    )


def _table(rows: Results) -> Table:
    shown = [key for key in _COLUMNS if any(row.get(key) for row in rows)]
    table = Table(box=box.SIMPLE_HEAD)
    for header in [
        *(_COLUMNS[key][0] for key in shown),
        "NMI" if "nmi" in rows[0] else "accuracy %",
    ]:
        table.add_column(header, justify="right")
    table.add_column("95% interval", justify="right")
    for row in rows:
        show = "{:.3f}".format if "nmi" in row else _percent
        interval = "undefined" if row["ci95"] is None else f"+/- {show(row['ci95'])}"
        figure = show(row["nmi"] if "nmi" in row else row["accuracy"])
        table.add_row(*(_COLUMNS[key][1](row.get(key, 0)) for key in shown), figure, interval)
    return table
