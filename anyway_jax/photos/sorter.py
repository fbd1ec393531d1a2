"""From an embedding to its class, its confidence, and whether it is known."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from anyway_jax.photos.heads import Head
from anyway_jax.photos.space import Matrix, Space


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
    head: Head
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

    def judge(self, features: Matrix) -> Verdicts:
        """All that the prediction table says of each image alone."""
        parts = []
        for familiarity, probabilities in self._blocks(features):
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

    def _blocks(self, features: Matrix) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for similarities in self.head.similarities(self.space.place(features)):
            familiarity = similarities.max(1)
            odds = np.exp(self.sharpness * (similarities - familiarity[:, None]), order="C")
            yield familiarity, odds / odds.sum(1, keepdims=True)
