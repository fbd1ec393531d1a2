"""Fitting one head, with or without the unlabelled images."""

import dataclasses
import functools

import numpy as np

from anyway_jax.photos.heads import Head, Numbers, sums_by, view, whitening
from anyway_jax.photos.looks import find_looks
from anyway_jax.photos.refinement import refine
from anyway_jax.photos.space import Matrix, unit


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One of `settings.HEADS`, and whether it uses the pile."""

    head: str
    uses_pile: bool

    def __str__(self) -> str:
        return f"{self.head} + unlabelled" if self.uses_pile else self.head


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lesson:
    """Unit vectors to learn from.

    Attributes:
        points: The labelled ones.
        classes: Their class numbers. Every number up to the largest occurs.
        bursts: Their sets of near-duplicates.
        pile: The unlabelled ones.
        centre: What a head that uses the pile subtracts from every vector.
    """

    points: Matrix
    classes: Numbers
    bursts: Numbers
    pile: Matrix
    centre: np.ndarray

    def only(self, rows: np.ndarray) -> "Lesson":
        """The same pile, with some of the labelled rows."""
        return dataclasses.replace(
            self, points=self.points[rows], classes=self.classes[rows], bursts=self.bursts[rows]
        )

    @functools.cached_property
    def looks(self) -> Numbers:
        """Each labelled row's prototype under the BANDE head."""
        return find_looks(self.points, self.classes, self.bursts)

    @functools.cached_property
    def transform(self) -> np.ndarray | None:
        """The linear head's view."""
        return whitening(self.points, self.classes)

    def fit(self, candidate: Candidate) -> tuple[Head, np.ndarray]:
        """The head, and how many labels' worth of the pile each of its prototypes has taken up."""
        centre = self.centre if candidate.uses_pile else np.zeros_like(self.centre)
        transform = self.transform if candidate.head == "linear" else None
        members = self.looks if candidate.head == "bande" else self.classes
        # A burst is one view of its class, however many frames it has.
        weights = (1 / np.bincount(self.bursts)[self.bursts]).astype(self.points.dtype)
        sums = sums_by(weights[:, None] * view(self.points, centre, transform), members)
        prototypes, taken = unit(sums), np.zeros(len(sums))
        if candidate.uses_pile:
            pile = view(self.pile, centre, transform)
            prototypes, taken = refine(sums, np.bincount(members, weights), pile)
        owners = self.classes[np.unique(members, return_index=True)[1]]
        return Head(centre=centre, transform=transform, prototypes=prototypes, owners=owners), taken
