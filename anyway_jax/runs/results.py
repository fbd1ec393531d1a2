"""Result rows: in `results.json`, where none that was once written is lost, and on the terminal.

A planned run's also has "tests": the `eval.*` keys of each, and the requests of its rows. Beside
them are the "steps" that were asked for, and the "device" that ran the last test.
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from anyway_jax import storage
from anyway_jax.errors import InputError
from anyway_jax.storage import read_json, visible, write_json

FORMAT = 1
Results = list[dict[str, Any]]


def read_results(path: Path) -> dict[str, Any]:
    """The document, or an empty one. "results" holds the current rows, and "earlier" the rest."""
    written = path.exists() and path.stat().st_size
    found = read_json(path, FORMAT, required="results") if written else {}
    document = {"format": FORMAT, "results": [], "earlier": [], **found}
    for rows in (document["results"], document["earlier"]):
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError(f"{path} is damaged: its results are no list of rows. Move it away.")
    return document


def require_usable(path: Path) -> None:
    """Checks, before the work, that its results can be kept at `path` without harming a file."""
    if visible(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'scores.json'}.")
    storage.require_writable(path.parent, "results")
    read_results(path)


def add_to_run(path: Path, rows: Results, weights: str) -> None:
    """Adds rows to a run's own file. Results of other weights than the present ones move aside.

    So does an earlier answer to the same request, from which another program's rounding may differ.
    """
    repeated = {row["request"] for row in rows if "request" in row}
    _update(
        path, rows, lambda row: row.get("weights") == weights and row.get("request") not in repeated
    )


def write_call(path: Path, rows: Results) -> None:
    """Makes `rows` the file's results. Whatever it held before moves aside."""
    _update(path, rows, stays=lambda row: False)


def name_test(path: Path, keys: dict[str, Any], rows: Results, **facts: Any) -> None:
    """Notes that those of the file's rows answer these `eval.*` keys."""
    named = {"keys": keys, "requests": sorted({row["request"] for row in rows})}
    with storage.locked(storage.lock_file_of(path)):
        document = read_results(path)
        others = [test for test in document.get("tests", []) if test["keys"] != keys]
        write_json(path, render({**document, **facts, "tests": [*others, named]}))


def _update(path: Path, rows: Results, stays: Callable[[dict[str, Any]], bool]) -> None:
    rows = json.loads(json.dumps(rows))  # Tuples become lists, so that equal rows compare equal.
    with storage.locked(storage.lock_file_of(path)):
        document = read_results(path)
        current = [row for row in document["results"] if stays(row)]
        current += [row for row in rows if row not in current]
        earlier = [row for row in document["earlier"] + document["results"] if row not in current]
        write_json(path, render({**document, "results": current, "earlier": earlier}))


def render(document: dict[str, Any]) -> str:
    """JSON with a line per row, since indenting would give each episode's score a line."""

    def show(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in value) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f"  {json.dumps(k)}: {show(v)}" for k, v in document.items()) + "\n}"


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
    model = ", then ".join(filter(None, (row.get("encoder"), row["learner"])))
    return (
        f"\n{model} (step {row['step']}{changed}) on {row['dataset']}, "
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
