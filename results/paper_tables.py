"""The docs' tables of the papers' own presets. Each public function makes the table of its name."""

import json
from collections.abc import Mapping
from typing import Any

from plan import CHOSEN_RATE, PLAN, STALL_RECORDS, STALL_RUNS, SUMMED
from records import NOT_RUN, cell, hours, lead, measured, table, updates

from anyway_jax.experiment.config import complete
from anyway_jax.experiment.presets import load_config
from anyway_jax.reporting.printed import BANDE_CIFAR
from anyway_jax.reproducing import page
from anyway_jax.reproducing.layout import Entry
from anyway_jax.reproducing.plan import LAYOUTS

_SUM = "any-way-sum-seed0"
_WITH_MEMORY = ("bande-paper", "bande-cumulative", "bande-cumulative-printed")


def _in_layout(name: str, *records: str) -> str:
    """A paper's table, cut down to the lines and columns that these records serve."""
    runs = {PLAN[record].config: record for record in records}
    layout = LAYOUTS[name]()

    def served(entry: Entry | None) -> bool:
        return entry is not None and entry.run in runs

    lines = [line for line in layout.lines if any(map(served, line[1]))]
    columns = [i for i in range(len(lines[0][1])) if any(served(own[i]) for _, own in lines)]
    rows = []
    for label, entries in lines:
        run = next(runs[one.run] for one in entries if one and one.run in runs)
        figures = [page.cell_text(entries[i], lambda one: _look_up(one, runs)) for i in columns]
        rows.append([label, f"`{run}`", updates(run), *figures])
    headers = [layout.headers[column + 1] for column in columns]
    return table([layout.headers[0], "Run", "Updates", *headers], rows)


def _look_up(entry: Entry, runs: Mapping[str, str]) -> page.Found:
    if entry.run not in runs:
        return page.Found([], NOT_RUN)
    config = complete(load_config(entry.run, entry.test))
    test = {
        "protocol": config["eval.protocols"][0],
        "dataset": config["eval.data.name"] or config["data.name"],
        "shot": entry.shot or config["eval.shots"][0],
        "way": entry.way or config["eval.ways"][0],
        "unlabelled": config["eval.unlabelled"],
    }
    if test["protocol"] == "all_classes":
        test |= {"way": 1692, "unlabelled": 0}
    found = cell(runs[entry.run], **test)
    return page.Found(found.rows, "") if found else page.Found([], NOT_RUN)


def any_way_table2() -> str:
    return _in_layout("any-way:table2", "amaml-mini-paper")


def any_way_table3() -> str:
    return _in_layout("any-way:table3", "amaml-mini-paper")


def stall_runs() -> str:
    rows = []
    for name in STALL_RUNS:
        config = complete(load_config(PLAN[name].config, PLAN[name].changes))
        inner = [
            str(config[f"learner.{key}"]) for key in ("reduction", "inner_steps", "inner_rate")
        ]
        rows.append([f"`{name}`", *inner, updates(name), hours(name), measured(cell(name))])
    inner_loop = ["Loss", "Inner steps", "Inner rate"]
    return table(["Run", *inner_loop, "Updates", "Hours", "5-way 1-shot"], rows)


def stall() -> str:
    followed, rows = json.loads(STALL_RECORDS.read_bytes()), []
    for name in STALL_RUNS:
        for at, (update, steps) in enumerate(followed[name].items()):
            losses = " → ".join(f"{one['support_loss']:.1f}" for one in steps)
            shares = [f"{100 * steps[-1][key]:.0f}%" for key in ("active_features", "accuracy")]
            rows.append(["" if at else f"`{name}`", f"{int(update):,}", losses, *shares])
    figures = ["Support loss, step by step", "Active features", "Queries right"]
    return table(["Run", "Update", *figures], rows)


def bande_table4() -> str:
    return _in_layout("bande:table4", "bande-mini-paper")


def bande_figure2a() -> str:
    return _in_layout("bande:figure2a", *_WITH_MEMORY)


def bande_figure3() -> str:
    return _in_layout("bande:figure3", *_WITH_MEMORY)


def bande_shots() -> str:
    shots = (1, 2, 5, 10, 20, 50)
    found = [measured(cell("bande-mini-paper", shot=shot)) for shot in shots]
    return table(["Shots", *map(str, shots)], [["`bande-mini-paper`", *found]])


def bande_losses() -> str:
    tests: dict[str, dict[str, Any]] = {
        "5-way": {"unlabelled": 5},
        "100-way": {"unlabelled": 5, "way": 100},
        "1,692-way 10-shot": {"protocol": "all_classes", "way": 1692, "shot": 10},
    }
    runs = {"The nearest cluster of each class": "bande-paper", "All clusters": "bande-algorithm1"}
    rows = [
        [loss, f"`{name}`", updates(name), *(measured(cell(name, **x)) for x in tests.values())]
        for loss, name in runs.items()
    ]
    return table(["Loss", "Run", "Updates", *tests], rows)


def many_shot() -> str:
    test: dict[str, Any] = {"protocol": "many_shot", "way": 64, "shot": 480}
    by_means = {"BANDE": {"head": "protonet"}, "Supervised": {"readout": "prototypes"}}
    rows = []
    for method, settings in by_means.items():
        name = f"{method.lower()}-many-shot"
        found = [measured(cell(name, one, **test)) for one in ({}, settings)]
        published = " / ".join(map(str, BANDE_CIFAR[method].values()))
        rows.append([method, f"`{name}`", updates(name), *found, published])
    headers = ["Its own classifier", "Class means", "Published on CIFAR-10 / 100"]
    return table(["Method", "Run", "Updates", *headers], rows)


def summed() -> str:
    lines = [("Mean", "any-way-seed0", CHOSEN_RATE)]
    lines += [(label, f"any-way-{name}-seed0", rate) for name, (label, _, rate) in SUMMED.items()]
    rows = []
    for label, name, rate in lines:
        found = [measured(cell(name, way=way)) for way in (3, 5, 10)]
        against = "" if name == _SUM else lead(cell(name), cell(_SUM))
        rows.append([label, str(rate), *found, against])
    return table(["Loss", "Inner rate", "3-way", "5-way", "10-way", "5-way, less the sum's"], rows)
