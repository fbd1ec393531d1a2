"""One episode with its clusters: a row of images for each."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from anyway_jax.clustering import Clusters
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.sampling import sample_episode
from anyway_jax.methods.learner import Learner, Variables
from anyway_jax.runs.data import evaluation_data, load_split
from anyway_jax.runs.loading import open_run, require_images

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
