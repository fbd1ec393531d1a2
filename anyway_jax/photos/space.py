"""Embeddings as unit vectors, and similarities that do not depend on the batch."""

import dataclasses

import numpy as np
from jaxtyping import Float

Matrix = Float[np.ndarray, "n d"]

_COSINE_FROM = 32
"""With fewer dimensions, the length of an embedding is too much of it to drop."""

_RADIUS = 4.0
_GRID = 2.0**24


@dataclasses.dataclass(frozen=True, kw_only=True)
class Space:
    """Puts embeddings on the unit sphere, where every head compares them by their angle.

    Under the cosine metric it keeps their direction. Under the Euclidean one it lays them on a
    small cap of a sphere with one more dimension, where angles follow distances.

    Attributes:
        origin: What lies at the cap's middle; None under the cosine metric.
        radius: The sphere's radius, in the embeddings' units.
    """

    origin: Float[np.ndarray, " d"] | None = None
    radius: float = 1.0

    def place(self, features: Matrix) -> Matrix:
        """One unit vector for each row, whatever the other rows are."""
        if self.origin is None:
            return unit(features)
        height = np.full((len(features), 1), self.radius)
        return unit(np.hstack([features - self.origin[None], height]))


def fit_space(features: Matrix, metric: str) -> Space:
    """The space for a metric. "auto" is cosine for wide embeddings, and else Euclidean."""
    if metric == "cosine" or (metric == "auto" and features.shape[1] >= _COSINE_FROM):
        return Space()
    spread = np.sqrt(features.var(0, dtype=np.float64).sum())
    return Space(origin=features.mean(0, dtype=np.float64), radius=_RADIUS * float(spread) or 1.0)


def unit(vectors: Matrix) -> Matrix:
    """The rows at length 1, in their own precision. A row of zeros stays."""
    vectors = np.ascontiguousarray(vectors)  # The order of a row's sum follows the layout.
    lengths = np.sqrt(np.square(vectors).sum(1, keepdims=True))
    return vectors / np.where(lengths > 0, lengths, 1)


def on_grid(vectors: Matrix) -> Matrix:
    """Rounds to multiples of 2⁻²⁴, in double precision.

    A dot product of two such vectors, each no longer than 4, has no rounding error at all. So it
    is the same in whatever order a library adds it up, which differs with the size of the batch.
    """
    return np.rint(vectors.astype(np.float64) * _GRID) / _GRID
