"""The heads that the sorter chooses among, and fitting one of them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from anyway_jax.episodes.episode import Support
from anyway_jax.methods.heads.angular import Prototypes
from anyway_jax.methods.heads.lda import SHRINKAGE, lda_head
from anyway_jax.methods.heads.looks import looks_head
from anyway_jax.methods.heads.refined import refined_head
from anyway_jax.photos.model.neighbours import neighbours_head
from anyway_jax.photos.model.scorer import Matrix, Numbers, StoredHead, unit

HEADS = {"centroid": lda_head(shrinkage=None), "bande": looks_head(), "linear": lda_head()}

# Beyond the last, an image joins the nearest look of its class, however far that is.
_LOOKS = (HEADS["bande"], looks_head(capacity=1024), looks_head(capacity=4096))

HEAD_NAMES = (*HEADS, "neighbours")


class Candidate(NamedTuple):
    """One of `HEAD_NAMES`, and whether the unlabelled images refine it."""

    head: str
    uses_pile: bool

    def __str__(self) -> str:
        return f"{self.head} + unlabelled" if self.uses_pile else self.head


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
    """

    points: Matrix
    classes: Numbers
    bursts: Numbers
    pile: Matrix
    centre: bool

    def adapt(self, candidate: Candidate, without: Numbers | None = None) -> Prototypes:
        """The head's task, in padded host arrays, with some labelled rows left out."""
        support, bursts, key = self._on_device
        mask = np.array(support.mask)
        mask[[] if without is None else without] = False
        support = dataclasses.replace(support, mask=jax.device_put(mask))
        # The sphere of `lda_head` is spread over all dimensions, the padded ones too.
        shrinkage = SHRINKAGE * support.examples.shape[1] / self.points.shape[1]
        variables = {"params": {"log_shrinkage": np.float32(math.log(shrinkage))}, "state": {}}
        for head in _LOOKS if candidate.head == "bande" else [HEADS[candidate.head]]:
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
        (examples, mask), (pile, pile_mask) = padded(self.points, 64), padded(self.pile, 256)
        labels, bursts = (
            np.pad(numbers.astype(np.int32), (0, len(mask) - len(numbers)))
            for numbers in (self.classes, self.bursts)
        )
        arrays = jax.device_put(
            {"examples": examples, "labels": labels, "mask": mask}
            | {"unlabelled": pile, "unlabelled_mask": pile_mask}
        )
        way = _bucket(int(self.classes.max()) + 1, 16)
        return Support(way=way, **arrays), jax.device_put(bursts), jax.random.key(0)


def padded(points: Matrix, least: int) -> tuple[Matrix, np.ndarray]:
    """The points in one of a few shapes, so that few are ever compiled, and which rows are real."""
    rows = _bucket(len(points), least)
    margins = (0, rows - len(points)), (0, -points.shape[1] % 64)
    return np.pad(points.astype(np.float32), margins), np.arange(rows) < len(points)


def _bucket(size: int, least: int) -> int:
    """The next power of two, or for large sizes the next multiple of 2,048."""
    return max(least, min(1 << (size - 1).bit_length(), -(-size // 2048) * 2048))
