"""The scorer of model files: from an embedding to its class, and whether it is known.

It gives the cosines of the library's heads, in arithmetic that no other image can affect.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

Matrix = Float[np.ndarray, "n d"]

_COSINE_FROM = 32
"""With fewer dimensions, the length of an embedding is too much of it to drop."""

_RADIUS = 4.0
_GRID = 2.0**24

_STRAY = 10.0
"""A stray lies this many times as far out as the farthest class, and as the median row."""

Numbers = Int[np.ndarray, " n"]

_BLOCK = 2048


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredHead:
    """A fitted head as the model file holds it: prototypes, and the view in which they are met.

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

    def similarities(
        self, points: Matrix, exact: bool = True
    ) -> Iterator[Float[np.ndarray, "block classes"]]:
        """Each point's cosine with each class, in blocks.

        If `exact`, no point affects another's last bit. That takes about four times as long.
        """
        rounded: Callable[[Matrix], Matrix] = on_grid if exact else np.asarray
        prototypes = rounded(self.prototypes)
        transform = None if self.transform is None else rounded(self.transform)
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        for start in range(0, len(points), _BLOCK):
            seen = rounded(points[start : start + _BLOCK] - self.centre[None])
            seen = rounded(unit(seen if transform is None else seen @ transform))
            cosines = seen @ prototypes.T
            one_each = len(firsts) == len(prototypes)
            yield cosines if one_each else np.maximum.reduceat(cosines, firsts, axis=1)

    def spacing(self) -> float:
        """One minus the mean cosine between prototypes: the scale of this head's similarities."""
        count, total = len(self.prototypes), self.prototypes.sum(0, dtype=np.float64)
        if count < 2:
            return 1.0
        return max(1 - float(total @ total - count) / (count * (count - 1)), 1e-6)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Verdicts:
    """One entry per image.

    Attributes:
        best: The most probable class.
        second: The next one.
        confidence: The probability of the best.
        familiarity: The similarity to the nearest prototype.
        known: Whether that reaches the threshold.
    """

    best: Int[np.ndarray, " n"]
    second: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]
    familiarity: Float[np.ndarray, " n"]
    known: Bool[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sorter:
    """Judges each embedding by itself: its batch changes no bit of the result.

    Attributes:
        space: Makes unit vectors of embeddings.
        head: Gives their similarity to each class.
        sharpness: Makes logits of similarities.
        threshold: The least familiarity of a known image.
        within: The typical squared distance inside a class, if the labels show it.
        overall: That between any two labelled images.
    """

    space: Space
    head: StoredHead
    sharpness: float
    threshold: float
    within: float | None
    overall: float

    def probabilities(self, features: Matrix) -> Float[np.ndarray, "n classes"]:
        """The probability of each class, given that the image is of one of them."""
        result, start = np.empty((len(features), self.head.owners[-1] + 1)), 0
        for _, block in self._blocks(features):
            result[start : (start := start + len(block))] = block
        return result

    def judge(self, features: Matrix, exact: bool = True) -> Verdicts:
        """All that the prediction table says of each image alone."""
        parts = []
        for familiarity, probabilities in self._blocks(features, exact):
            rows, best = np.arange(len(probabilities)), probabilities.argmax(1)
            confidence = probabilities[rows, best]
            probabilities[rows, best] = -1
            parts.append((best, probabilities.argmax(1), confidence, familiarity))
        best, second, confidence, familiarity = map(np.concatenate, zip(*parts, strict=True))
        return Verdicts(
            best=best,
            second=second,
            confidence=confidence,
            familiarity=familiarity,
            known=familiarity >= self.threshold,
        )

    def _blocks(
        self, features: Matrix, exact: bool = True
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for similarities in self.head.similarities(self.space.place(features), exact):
            familiarity = similarities.max(1)
            odds = np.exp(self.sharpness * (similarities - familiarity[:, None]), order="C")
            yield familiarity, odds / odds.sum(1, keepdims=True)
