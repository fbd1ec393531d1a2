"""The heads. Each gives an image the class of its most similar prototype, in a view of its own."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from anyway_jax.photos.space import Matrix, on_grid, unit

Numbers = Int[np.ndarray, " n"]

SHRINKAGE = 2.0
"""The weight of a sphere, against 1 for the measured covariance. Chosen on validation classes."""

_BLOCK = 2048


@dataclasses.dataclass(frozen=True, kw_only=True)
class Head:
    """Prototypes on the unit sphere, and the view in which an image is compared with them.

    Attributes:
        centre: What the view subtracts.
        transform: What it then multiplies by, if anything.
        prototypes: Unit vectors, in the order of their classes. Every class has one or more.
        owners: The class of each prototype.
    """

    centre: Float[np.ndarray, " d"]
    transform: Float[np.ndarray, "d d"] | None
    prototypes: Float[np.ndarray, "prototypes d"]
    owners: Int[np.ndarray, " prototypes"]

    def view(self, points: Matrix) -> Matrix:
        """The points as the prototypes see them, in the points' own precision."""
        return view(points, self.centre, self.transform)

    def similarities(self, points: Matrix) -> Iterator[Float[np.ndarray, "block classes"]]:
        """Each point's cosine with each class, in blocks. No point affects another's last bit."""
        prototypes = on_grid(self.prototypes)
        transform = None if self.transform is None else on_grid(self.transform)
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        for block in blocks(points):
            seen = on_grid(block - self.centre[None])
            seen = on_grid(unit(seen if transform is None else seen @ transform))
            cosines = seen @ prototypes.T
            one_each = len(firsts) == len(prototypes)
            yield cosines if one_each else np.maximum.reduceat(cosines, firsts, axis=1)

    def spacing(self) -> float:
        """One minus the mean cosine between prototypes: the scale of this head's similarities."""
        count, total = len(self.prototypes), self.prototypes.sum(0, dtype=np.float64)
        if count < 2:
            return 1.0
        return max(1 - float(total @ total - count) / (count * (count - 1)), 1e-6)


def view(points: Matrix, centre: np.ndarray, transform: np.ndarray | None) -> Matrix:
    """Centres the points, transforms them, and brings them back to length 1."""
    centred = points - centre[None]
    return unit(centred if transform is None else centred @ transform)


def whitening(points: Matrix, classes: Numbers) -> Float[np.ndarray, "d d"] | None:
    """Shrinks the directions in which a class's images differ, such as pose and background.

    This is linear discriminant analysis, with the pooled covariance shrunk towards a sphere.
    """
    counts = np.bincount(classes).astype(points.dtype)
    residuals = points - (sums_by(points, classes) / counts[:, None])[classes]
    rows, width = residuals.shape
    if rows < width:  # The smaller of the two products has the same eigenvalues.
        scatter, mixtures = np.linalg.eigh(residuals @ residuals.T)
        axes = unit(mixtures.T @ residuals)
    else:
        scatter, columns = np.linalg.eigh(residuals.T @ residuals)
        axes = columns.T
    if scatter.sum() < 1e-10:
        return None
    sphere = SHRINKAGE * scatter.sum() / width
    gains = (1 + scatter.clip(0) / sphere) ** -0.5
    return np.eye(width, dtype=points.dtype) + (axes.T * (gains - 1)[None]) @ axes


def sums_by(points: Matrix, numbers: Numbers) -> Matrix:
    """The sum of the points with each number."""
    ones = np.ones(len(numbers), points.dtype)
    return sparse.csr_array((ones, (numbers, np.arange(len(numbers))))) @ points


def blocks(points: Matrix) -> Iterator[Matrix]:
    """A few rows at a time, so that no matrix of all images by all classes exists."""
    return (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
