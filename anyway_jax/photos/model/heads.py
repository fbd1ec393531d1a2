"""The heads that the sorter chooses among, and fitting one of them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse

from anyway_jax.compiling import compiling_threads
from anyway_jax.episodes.episode import Support
from anyway_jax.methods.heads.angular import Prototypes
from anyway_jax.methods.heads.lda import SHRINKAGE, lda_head
from anyway_jax.methods.heads.looks import looks_head
from anyway_jax.methods.heads.refined import refined_head
from anyway_jax.photos.model.distances import sums_by
from anyway_jax.photos.model.scorer import Matrix, Numbers, StoredHead, unit

HEADS = {"centroid": lda_head(shrinkage=None), "looks": looks_head(), "lda": lda_head()}

# Beyond the last, an image joins the nearest look of its class, however far that is.
_LOOKS = (HEADS["looks"], looks_head(capacity=1024), looks_head(capacity=4096))

HEAD_NAMES = (*HEADS, "neighbours")

MOST_LABELS = 512
"""More than these show what varies within a class by themselves, and make the links slow."""

# Those of `neighbours_head`, chosen on mini-ImageNet and Cars without their test classes.
_SAMPLE, _BESIDE_LABELS = 768, 256
_LINKS, _STEPS = 8, 12
_REACH = 0.8
_CENTRING = 0.7  # The whole mean of a pile that is mostly one class would take that class away.
_PRIOR = 1000  # The sphere that a covariance is mixed with counts as this many photos.
_FLAT = 1e-10


class Candidate(NamedTuple):
    """One of `HEAD_NAMES`, and whether the unlabelled images refine it."""

    head: str
    uses_pile: bool

    def __str__(self) -> str:
        return f"{self.head} + unlabelled" if self.uses_pile else self.head


class Room(NamedTuple):
    """Sizes up to which all fits share their compiled programs."""

    labels: int
    unlabelled: int
    classes: int


SNUG = Room(labels=64, unlabelled=256, classes=16)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """Unit vectors to learn from.

    They are padded once, and a fold only changes the mask. So each head compiles once for all
    folds, and for all sets of about this size.

    Attributes:
        points: The labelled ones.
        classes: Their class numbers. Every number up to the largest occurs.
        bursts: Their sets of near-duplicates.
        pile: The unlabelled ones.
        centre: Whether a head that uses the pile subtracts the mean from every vector.
        room: The least that they are padded to.
    """

    points: Matrix
    classes: Numbers
    bursts: Numbers
    pile: Matrix
    centre: bool
    room: Room = SNUG

    def adapt(self, candidate: Candidate, without: Numbers | None = None) -> Prototypes:
        """The head's task, in padded host arrays, with some labelled rows left out."""
        support, bursts, key = self._on_device
        mask = np.array(support.mask)
        mask[[] if without is None else without] = False
        support = dataclasses.replace(support, mask=jax.device_put(mask))
        # The sphere of `lda_head` is spread over all dimensions, the padded ones too.
        shrinkage = SHRINKAGE * support.examples.shape[1] / self.points.shape[1]
        variables = {"params": {"log_shrinkage": np.float32(math.log(shrinkage))}, "state": {}}
        for head in _LOOKS if candidate.head == "looks" else [HEADS[candidate.head]]:
            head = refined_head(head, centre=self.centre) if candidate.uses_pile else head
            adapt: Callable[..., Prototypes] = head.adapt
            with jax.default_matmul_precision("highest"):
                task = jax.tree.map(np.asarray, adapt(variables, key, support, bursts=bursts))
            if not task.overflow:
                break
        return task

    def fit(self, candidate: Candidate, without: Numbers | None = None) -> StoredHead:
        """The head as the model file holds it, without padding."""
        if candidate.head == "neighbours":
            return self._by_neighbours(candidate.uses_pile, without)
        task, width = self.adapt(candidate, without), self.points.shape[1]
        slots = np.flatnonzero(task.mask)
        slots = slots[np.argsort(task.labels[slots], kind="stable")]
        transform = None
        if any(map(np.any, task.factors)):
            product = functools.reduce(np.matmul, map(np.asarray, task.factors))
            transform = np.eye(width, dtype=np.float32) - product[:width, :width]
        return StoredHead(
            centre=np.array(task.centre[:width]),
            transform=transform,
            prototypes=np.array(task.means[slots, :width]),
            owners=np.array(task.labels[slots]),
        )

    def _by_neighbours(self, uses_pile: bool, without: Numbers | None) -> StoredHead:
        """The pile refines these prototypes as it does centroids, but in the head's own view."""
        kept = np.delete(np.arange(len(self.points)), [] if without is None else without)
        pile = self.pile if uses_pile else self.pile[:0]
        head = neighbours_head(self.points[kept], self.classes[kept], pile)
        seen = unit((pile - head.centre[None]).astype(np.float32) @ head.transform)
        view = dataclasses.replace(
            self, points=head.prototypes[self.classes], pile=seen, centre=False
        )
        refined = view.fit(Candidate("centroid", uses_pile), without)
        return dataclasses.replace(head, prototypes=refined.prototypes)

    @functools.cached_property
    def _on_device(self) -> tuple[Support, jax.Array, jax.Array]:
        examples, mask = padded(self.points, self.room.labels)
        pile, pile_mask = padded(self.pile, self.room.unlabelled)
        labels, bursts = (
            np.pad(numbers.astype(np.int32), (0, len(mask) - len(numbers)))
            for numbers in (self.classes, self.bursts)
        )
        arrays = jax.device_put(
            {"examples": examples, "labels": labels, "mask": mask}
            | {"unlabelled": pile, "unlabelled_mask": pile_mask}
        )
        way = _bucket(int(self.classes.max()) + 1, self.room.classes)
        return Support(way=way, **arrays), jax.device_put(bursts), jax.random.key(0)


def compile_heads(width: int, room: Room) -> None:
    """Compiles every head for embeddings of this width, side by side."""
    points, numbers = np.eye(2, width, dtype=np.float32), np.arange(2)
    data = TrainingSet(
        points=points, classes=numbers, bursts=numbers, pile=points, centre=True, room=room
    )
    with compiling_threads() as threads:
        list(threads.map(data.adapt, [Candidate(head, True) for head in HEADS]))


def padded(points: Matrix, least: int) -> tuple[Matrix, np.ndarray]:
    """The points in one of a few shapes, so that few are ever compiled, and which rows are real."""
    rows = _bucket(len(points), least)
    margins = (0, rows - len(points)), (0, -points.shape[1] % 64)
    return np.pad(points.astype(np.float32), margins), np.arange(rows) < len(points)


def _bucket(size: int, least: int) -> int:
    """The next power of two, or for large sizes the next multiple of 2,048."""
    return max(least, min(1 << (size - 1).bit_length(), -(-size // 2048) * 2048))


def neighbours_head(points: Matrix, classes: Numbers, pile: Matrix) -> StoredHead:
    """Learns from the pile what varies within a class, when the labels are too few to say.

    It damps the directions in which neighbours differ, and spreads each label to its neighbours:

    1. The directions in which the whole pile varies most are damped, since pose or background may
       be among them. Each photo is then linked to its nearest ones.
    2. What sets a photo apart from those around it stands in for what varies within a class. That
       is damped instead, which spares the classes where step 1 has mistaken them for pose.
    3. In this view the photos are linked again, and a prototype is the mean of those around its
       labels. The fewer photos there are for each class, the less far it reaches.

    Args:
        points: The labelled unit vectors.
        classes: Their class numbers. Every number up to the largest occurs.
        pile: The unlabelled ones.
    """
    every = np.concatenate([points, _sample(pile, points)]).astype(np.float32)
    sizes = np.bincount(classes)
    means = (sums_by(points, classes) / sizes[:, None]).astype(np.float32)
    centred, within = every - every.mean(0)[None], every[: len(points)] - means[classes]
    each = (len(every) - len(points)) / len(sizes)
    links, shrinkage = int(np.clip(each // 3, 2, _LINKS)), max(_PRIOR / len(every), 1)

    # As labels come to show what varies within a class, step 1 leaves that to them.
    by_labels, shown = _scatter(within, 2.0), len(points) - len(sizes)
    first = _damping(by_labels + _scatter(centred, shrinkage * (1 + shown / 3)))
    with_ones = np.hstack([centred, np.ones_like(centred[:, :1])])
    around = _spread(unit(centred @ first), with_ones, links, _REACH)
    apart = centred - around[:, :-1] / around[:, -1:]

    transform = _damping(by_labels * shown / (shown + 30) + _scatter(apart, shrinkage))
    centre = _CENTRING * every.mean(0) * (len(sizes) > 1)
    seen = unit((every - centre[None]) @ transform)
    spread = _spread(seen, seen, links, _REACH * each**2 / (each**2 + _LINKS**2))
    return StoredHead(
        centre=centre,
        transform=transform,
        prototypes=unit(sums_by(spread[: len(points)], classes)),
        owners=np.arange(len(sizes), dtype=np.int32),
    )


def likeness(points: Matrix, pile: Matrix) -> float:
    """How near the labels lie to the pile: 0 as unrelated photos do, and 1 as its own do."""
    sample = _sample(pile, points)
    if len(sample) < 2:
        return 1.0
    across, among = points @ sample.T, sample @ sample.T
    np.fill_diagonal(among, -1)
    usual = np.median(across)
    near = np.median(among[across.argmax(1)].max(1))
    return float((np.median(across.max(1)) - usual) / max(near - usual, _FLAT))


def _sample(pile: Matrix, points: Matrix) -> Matrix:
    """Enough of a large pile, with each label's nearest photos, since its class may be rare."""
    if len(pile) <= _SAMPLE + _BESIDE_LABELS:
        return pile
    count = max(_BESIDE_LABELS // len(points), 1)
    nearest = [np.argpartition(-row, count)[:count] for row in points @ pile.T]
    return pile[np.union1d(np.linspace(0, len(pile) - 1, _SAMPLE).astype(int), nearest)]


def _scatter(rows: Matrix, shrinkage: float) -> Float[np.ndarray, "d d"]:
    """Their covariance, in units of `shrinkage` times its mean eigenvalue."""
    total = float(np.square(rows).sum())
    return rows.T @ rows * (rows.shape[1] / (shrinkage * total) if total > _FLAT else 0)


def _damping(scatter: Float[np.ndarray, "d d"]) -> Float[np.ndarray, "d d"]:
    """T, with T Tᵀ the inverse of the identity plus the scatter. It lengthens no vector."""
    identity = np.eye(len(scatter), dtype=np.float32)
    root = linalg.cholesky(identity + scatter.astype(np.float32))
    return np.ascontiguousarray(linalg.solve_triangular(root, identity))


def _spread(seen: Matrix, values: Matrix, links: int, reach: float) -> Matrix:
    """Adds to each row its neighbours' values, and theirs in turn, each step `reach` times less."""
    count, cosines = len(seen), seen @ seen.T
    np.fill_diagonal(cosines, -1)
    links = min(links, count)
    starts = np.arange(count).repeat(links)
    ends = np.argpartition(cosines, -links, axis=1)[:, -links:].ravel()
    graph = sparse.csr_array((cosines[starts, ends].clip(0) ** 2, (starts, ends)), (count, count))
    graph = graph + graph.T
    scale = sparse.diags_array((graph.sum(1) + _FLAT) ** -0.5)
    step, total = reach * (scale @ graph @ scale), values
    for _ in range(_STEPS):
        total = values + step @ total
    return total
