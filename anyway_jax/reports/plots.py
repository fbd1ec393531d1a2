"""Learning curves, and accuracy against way and shot. Nothing here touches pyplot's state."""

import collections
import dataclasses
import itertools
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anyway_jax.reports.comparison import Cell
from anyway_jax.reports.runs import Variant

_COLUMNS, _MOST_PANELS = 3, 12
_VALIDATED = re.compile(r"(\d+)way_(\d+)shot")


def learning_curves(variants: Sequence[Variant]) -> Figure | None:
    """The training loss, and validation accuracy per way and shot. A band spans the seeds."""
    logged = [row for variant in variants for run in variant.runs for row in run.metrics]
    if not logged:
        return None
    matches = {name: match for row in logged for name in row if (match := _VALIDATED.match(name))}
    names = sorted(matches, key=lambda name: tuple(map(int, matches[name].groups())))
    panels = [("train", "loss", "Training loss", 1)] + [
        ("val", name, "Validation, {}-way {}-shot (%)".format(*matches[name].groups()), 100)
        for name in names
    ]
    figure, all_axes = _grid(len(panels))
    styles = _styles([variant.label for variant in variants])
    for axes, (split, name, title, scale) in zip(all_axes, panels, strict=False):
        for variant in variants:
            by_step = collections.defaultdict(list)
            for row in (row for run in variant.runs for row in run.metrics):
                if row["split"] == split and name in row:
                    by_step[row["step"]].append(scale * row[name])
            if by_step:
                steps, values = zip(*sorted(by_step.items()), strict=True)
                style, marker = styles[variant.label], "." if len(steps) < 12 else ""
                axes.plot(steps, [np.mean(one) for one in values], marker=marker, **style)
                band = [min(one) for one in values], [max(one) for one in values]
                axes.fill_between(steps, *band, color=style["color"], alpha=0.2, linewidth=0)
        axes.set(title=title, xlabel="updates")
        axes.locator_params(axis="x", nbins=5, integer=True)
    return _with_legend(figure)


def accuracy_against(cells: Sequence[Cell], axis: str) -> Figure | None:
    """Accuracy against "way" or "shot", with a panel for each setting that varies it."""
    other = "shot" if axis == "way" else "way"
    panels: dict[Any, dict[str, list[Cell]]] = {}
    for cell in cells:
        if cell.condition.metric == "accuracy":
            # Discovery has as many unknown classes as known ones.
            varied = {axis: 0} | (
                {"distractors": 0} if cell.condition.protocol == "discovery" else {}
            )
            rest = dataclasses.replace(cell.condition, **varied)  # type: ignore[arg-type]
            panels.setdefault(rest, {}).setdefault(cell.label, []).append(cell)
    panels = {
        condition: curves
        for condition, curves in panels.items()
        if len({getattr(cell.condition, axis) for curve in curves.values() for cell in curve}) > 1
    }
    if not panels:
        return None
    figure, all_axes = _grid(len(panels))
    styles = _styles([cell.label for cell in cells])
    titles = {
        one: f"{one.setting}, {getattr(one, other)}-{other}, {one.queries} queries"
        for one in panels
    }
    for axes, (condition, curves) in zip(all_axes, panels.items(), strict=False):
        ticks: set[int] = set()
        for label, curve in curves.items():
            points = sorted((getattr(c.condition, axis), c.mean(), c.ci95 or 0.0) for c in curve)
            places, means, intervals = np.array(points).T
            axes.errorbar(places, 100 * means, 100 * intervals, marker="o", ms=4, **styles[label])
            ticks |= {int(place) for place in places}
        title = titles[condition]
        title += condition.apart_from(one for one in titles if titles[one] == titles[condition])
        axes.set(title=textwrap.fill(title, 42), xlabel=axis, ylabel="accuracy (%)", xscale="log")
        axes.set_xticks(sorted(ticks), [str(tick) for tick in sorted(ticks)])
        axes.minorticks_off()
    return _with_legend(figure)


def _grid(panels: int) -> tuple[Figure, list[Axes]]:
    panels = min(panels, _MOST_PANELS)
    columns = 2 if panels == 4 else min(panels, _COLUMNS)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(max(4.2 * columns, 6), 3.2 * rows + 0.6), layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
    for axes in all_axes:
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def _styles(labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A look for each label that is the same in every panel."""
    looks = itertools.product(("-", "--", ":", "-."), map(colormaps["tab10"], range(10)))
    return {
        label: {"label": label.replace("$", r"\$"), "color": colour, "linestyle": dashes}
        for label, (dashes, colour) in zip(dict.fromkeys(labels), itertools.cycle(looks))
    }


def _with_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        axes.title.set_fontsize(10)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    width = 0.075 * max(map(len, entries), default=0) + 0.8
    columns = max(1, int(figure.get_figwidth() / width))
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(entries) // columns))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
    )
    return figure
