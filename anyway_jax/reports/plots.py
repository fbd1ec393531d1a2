"""A report's pictures: curves, confusions, and one episode. None touches pyplot's state."""

import collections
import dataclasses
import io
import itertools
import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from anyway_jax.clustering import Clusters
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.sampling import sample_episode
from anyway_jax.evaluation.protocols import NO_CLASS
from anyway_jax.methods.learner import Learner, Variables
from anyway_jax.reports.comparison import Cell, Variant
from anyway_jax.reports.tables import Classes
from anyway_jax.runs.data import evaluation_data, load_split
from anyway_jax.runs.loading import open_run, require_images

_COLUMNS, _MOST_PANELS, _MOST_SHOWN = 3, 12, 30
_VALIDATED = re.compile(r"(\d+)way_(\d+)shot")


def as_png(figure: Figure, dpi: int = 130) -> bytes:
    """The figure as a PNG file's content."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=dpi)
    return content.getvalue()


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


_FRAMES = {
    "labelled": "#0072b2",
    "unlabelled": "#bbbbbb",
    "query, right": "#009e73",
    "query, wrong": "#d55e00",
}
_MOST_WAYS, _MOST_ROWS, _MOST_COLUMNS, _QUERIES = 5, 24, 16, 3

Tile = tuple[np.ndarray, str]
"""An image, and its key in `_FRAMES`."""


def picture_of_run(folder: Path) -> Figure:
    """A small episode of the kind that the run is tested on."""
    model, settings = open_run(folder, {}, None)
    test, shape = settings.eval, model.spec.input_shape
    require_images(model, "The run")
    pool = load_split(evaluation_data(settings), test.split, None, shape).pool
    key = jax.random.key(test.seed)
    episode = sample_episode(
        key,
        pool,
        way=min(*test.ways, _MOST_WAYS),
        shot=min(*test.shots, 5),
        queries=1 if test.subclasses else min(test.queries, _QUERIES),
        unlabelled=min(test.unlabelled, 5),
        distractors=min(test.distractors, 3),
        subclasses=min(test.subclasses, 4),
    )
    return episode_picture(model.learner, model.variables, key, episode)


def episode_picture(learner: Learner, variables: Variables, key: Any, episode: Episode) -> Figure:
    """Each cluster's members, and the queries that it wins. Without clusters, a row per class."""
    rows = cluster_rows(learner, variables, key, episode)
    shown = rows[:_MOST_ROWS]
    columns = min(max(len(tiles) for _, tiles in shown), _MOST_COLUMNS)
    size = (max(0.5 * columns + 1.6, 6), 0.5 * len(shown) + 0.8)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    for y, (_, tiles) in enumerate(shown):
        for x, (image, kind) in enumerate(tiles[:columns]):
            _draw(axes, x, y, image, _FRAMES[kind])
        if len(tiles) > columns:
            axes.text(columns - 0.4, y, f"+{len(tiles) - columns}", va="center")
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(len(shown) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.set_yticks(range(len(shown)), [name for name, _ in shown])
    axes.tick_params(length=0)
    if len(rows) > len(shown):
        axes.set_xlabel(f"and {len(rows) - len(shown)} more clusters")
    used = {kind for _, tiles in shown for _, kind in tiles}
    keys = [Patch(fill=False, color=c, lw=2, label=k) for k, c in _FRAMES.items() if k in used]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def cluster_rows(
    learner: Learner, variables: Variables, key: Any, episode: Episode
) -> list[tuple[str, list[Tile]]]:
    """The name and images of every cluster that has any, those of the classes first."""
    task = jax.jit(learner.adapt)(variables, key, episode.support)
    prediction = jax.jit(learner.predict)(variables, task, episode.queries)
    episode, task, prediction = jax.device_get((episode, task, prediction))
    support, guesses = episode.support, prediction.log_probs.argmax(1)

    images = np.concatenate([support.examples, support.unlabelled])
    kinds = ["labelled"] * len(support.examples) + ["unlabelled"] * len(support.unlabelled)
    if isinstance(task, Clusters):
        labels, slots, winners = task.labels, task.assignments, prediction.cluster
    else:
        labels, slots, winners = jnp.arange(support.way), support.labels, guesses
    members: dict[int, list[Tile]] = {}
    for slot, image, kind in zip(slots, images, kinds, strict=False):
        if slot >= 0:
            members.setdefault(int(slot), []).append((image, kind))
    right = (guesses == episode.query_labels) & ~prediction.rejected
    for slot, image, good in zip(winners, episode.queries, right, strict=True):
        kind = "query, right" if good else "query, wrong"
        members.setdefault(int(slot), []).append((np.asarray(image), kind))

    order = sorted(members, key=lambda slot: (labels[slot] < 0, labels[slot], slot))
    return [
        (f"class {labels[slot] + 1}" if labels[slot] >= 0 else "no label", members[slot])
        for slot in order
    ]


def _draw(axes: Axes, x: int, y: int, image: np.ndarray, colour: str) -> None:
    half = 0.42
    extent = (x - half, x + half, y + half, y - half)
    axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=1, extent=extent)
    axes.add_patch(Rectangle((x - half, y - half), 2 * half, 2 * half, fill=False, ec=colour, lw=2))
