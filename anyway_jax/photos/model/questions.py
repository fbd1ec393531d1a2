"""Which photos would teach the model most if they were labelled.

The pile is clustered once, and that tree is cut ever finer. Whenever a cluster without a label
appears, its most typical photo becomes a question, unless it lies close to its neighbour and the
model is sure of it. The photos that the model is least sure of come after those.

The constants were chosen on validation classes, with benchmarks/questions.py.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from anyway_jax.photos.model.clusters import Tree, grow_tree
from anyway_jax.photos.model.scorer import Matrix, Numbers, Verdicts
from anyway_jax.photos.model.training import PhotoModel

SUGGESTIONS = 16

APART = 0.4
"""A cluster stands apart if its `_separation` from the nearest cluster is above this."""

SURE = 0.95
"""Any other cluster is asked about only if the mean confidence in it is below this."""

RECENT, SETTLED = 10, 0.02
"""More answers no longer help once so many in a row have moved less than this share of the pile."""

_CLEAR_GAP = 5.0  # Cutting one normal distribution in two gives 2.7.
_FEWEST, _MOST_SPLITS = 3, 400
_LEAST_HIDDEN, _LEAST_HIDDEN_SHARE = 10, 0.1

Mask = Bool[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Question:
    """A photo, and the size of the cluster that it is typical of; 0 for a close call."""

    row: int
    stands_for: int


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Advice:
    """What to ask about some photos.

    Attributes:
        questions: The best first.
        second_groups: The photos of a class that lie in a large cluster apart from its labels.
    """

    questions: list[Question]
    second_groups: Mask


def advise_with(model: PhotoModel, features: Matrix, askable: Mask, count: int) -> Advice:
    """`advise`, for photos that need not include the model's labelled ones."""
    rows = np.flatnonzero(askable)
    together = np.concatenate([features[rows], model.examples])
    labels = np.concatenate([np.full(len(rows), -1), model.truth])
    tree, verdicts = grow_tree(model.sorter.space.place(together)), model.sorter.judge(together)
    advice, second_groups = advise(tree, labels, verdicts, labels < 0, count), askable & False
    second_groups[rows] = advice.second_groups[: len(rows)]
    questions = [Question(int(rows[one.row]), one.stands_for) for one in advice.questions]
    return Advice(questions=questions, second_groups=second_groups)


def advise(
    tree: Tree,
    labels: Numbers,
    verdicts: Verdicts | None,
    askable: Mask,
    count: int,
    skipped: Mask | None = None,
) -> Advice:
    """The most typical photo of each cluster that is apart or in doubt, then the closest calls.

    Args:
        tree: The photos' clusters.
        labels: Each row's class number, or -1.
        verdicts: What the model makes of each row, if there is one.
        askable: The rows that may be asked about.
        count: The most questions.
        skipped: Rows that the user has passed over. Their clusters are not asked about again.
    """
    if skipped is not None and skipped.any():
        others = advise(tree, np.where(skipped, 0, labels), verdicts, askable & ~skipped, count)
        return dataclasses.replace(
            advise(tree, labels, verdicts, askable, count), questions=others.questions
        )
    clusters = list(itertools.islice(_without_labels(tree, labels >= 0), max(count, 40)))
    # With one class, every photo has the confidence 1, which says nothing.
    rivals = verdicts is not None and bool(verdicts.best.any() or verdicts.second.any())
    sure = verdicts.confidence if verdicts and rivals else np.zeros(len(labels))
    hearts = (
        Question(int(open_rows[0]), len(rows))
        for rows, apart in clusters
        if (apart or sure[rows].mean() < SURE) and len(open_rows := rows[askable[rows]])
    )
    rest = np.flatnonzero(askable)
    rest = rest[np.argsort(sure[rest], kind="stable")]
    questions: dict[int, Question] = {}
    for question in itertools.chain(hearts, (Question(int(row), 0) for row in rest)):
        if len(questions) < count:
            questions.setdefault(question.row, question)
        else:
            break
    hidden = np.zeros(len(labels), bool)
    if verdicts is not None:
        classes = np.where(askable & verdicts.known, verdicts.best, -1)
        hidden = _second_groups([rows for rows, apart in clusters if apart], classes)
    return Advice(questions=list(questions.values()), second_groups=hidden)


def has_settled(moved: Sequence[float], photos: int) -> bool:
    """Whether to stop asking, given the photos that each answer has moved to another class."""
    return len(moved) >= RECENT and sum(moved[-RECENT:]) < SETTLED * photos


def _without_labels(tree: Tree, labelled: Mask) -> Iterator[tuple[Numbers, bool]]:
    """The clusters that appear as the pile is cut ever finer, and whether each stands apart.

    Each has its most typical row first, and that row counts as labelled for the later ones.
    """
    covered = labelled.copy()
    for parts in itertools.islice(tree.splits(), _MOST_SPLITS):
        for node in sorted(parts, key=lambda node: -len(tree.members(node))):
            if len(tree.members(node)) >= _FEWEST and not covered[tree.members(node)].any():
                rows = tree.typical_first(node)
                covered[rows[0]] = True
                yield rows, _separation(tree, parts) > APART and _gap(tree, parts) > _CLEAR_GAP


def _separation(tree: Tree, nodes: tuple[int, int]) -> float:
    """The squared distance of two clusters' means, over their variance.

    Chance alone gives 1/n + 1/m, and more for the best of many splits, so that is taken off thrice.
    """
    sizes = np.array([len(tree.members(node)) for node in nodes])
    means = tree.sums[list(nodes)] / np.maximum(sizes, 1)[:, None]
    variance = max(sizes @ (1 - np.square(means).sum(1)) / max(sizes.sum() - 2, 1), 1e-9)
    chance = 3 * np.sum(1 / sizes) if sizes.all() else np.inf
    return float(np.square(means[0] - means[1]).sum() / variance - chance)


def _gap(tree: Tree, nodes: tuple[int, int]) -> float:
    """The distance of two clusters' means, in standard deviations along the line between them."""
    first, second = (
        tree.points[rows[:: len(rows) // 500 + 1]] for rows in map(tree.members, nodes)
    )
    line = first.mean(0) - second.mean(0)
    offsets = np.concatenate([(own - own.mean(0)) @ line for own in (first, second)])
    return float(line @ line / max(offsets.std(), 1e-12))


def _second_groups(clusters: list[Numbers], classes: Numbers) -> Mask:
    """The rows of a class, other than -1, that make up a large part of it within one cluster."""
    hidden, sizes = np.zeros(len(classes), bool), np.bincount(classes + 1)
    for rows in (rows[classes[rows] >= 0] for rows in clusters):
        counts = np.bincount(classes[rows] + 1, minlength=len(sizes))
        large = (counts >= _LEAST_HIDDEN) & (counts >= _LEAST_HIDDEN_SHARE * sizes)
        hidden[rows[large[classes[rows] + 1]]] = True
    return hidden
