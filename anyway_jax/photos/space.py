"""Embeddings as unit vectors, and similarities that do not depend on the batch."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

Matrix = Float[np.ndarray, "n d"]

_COSINE_FROM = 32
"""With fewer dimensions, the length of an embedding is too much of it to drop."""

_RADIUS = 4.0
_GRID = 2.0**24

_STRAY = 10.0
"""A stray lies this many times as far out as the farthest class, and as the median row."""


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
            # A power of two changes no digit, and keeps the squares within single precision.
            exponents = np.frexp(np.abs(features).max(1, keepdims=True))[1]
            return unit(np.ldexp(features, -exponents))
        height = np.full((len(features), 1), self.radius)
        return unit(np.hstack([features - self.origin[None], height]))


def fit_space(
    features: Matrix, classes: np.ndarray, metric: str
) -> tuple[Space, Bool[np.ndarray, " n"]]:
    """The space for a metric, and the strays that were left out of its measures.

    Args:
        features: The embeddings.
        classes: Each one's class number, or -1.
        metric: "auto" is cosine for wide embeddings, and else Euclidean.
    """
    if metric == "cosine" or (metric == "auto" and features.shape[1] >= _COSINE_FROM):
        return Space(), np.zeros(len(features), bool)
    strays = _strays(features.astype(np.float64), classes)
    usual = features[~strays]
    radius = _RADIUS * float(np.sqrt(usual.var(0, dtype=np.float64).sum()))
    return Space(origin=usual.mean(0, dtype=np.float64), radius=radius or 1.0), strays


def _strays(features: Matrix, classes: np.ndarray) -> Bool[np.ndarray, " n"]:
    """The rows so far out that a cap wide enough for them would shrink the classes to a point."""
    middles = np.stack([np.median(features[classes == n], 0) for n in range(classes.max() + 1)])
    centre = np.median(middles, 0, keepdims=True)
    distances = np.linalg.norm(features - centre, axis=1)
    reach = max(np.linalg.norm(middles - centre, axis=1).max(), np.median(distances))
    return distances > (_STRAY * reach or np.inf)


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
