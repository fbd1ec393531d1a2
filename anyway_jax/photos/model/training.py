"""From embeddings and labels to a model: its head, calibration and threshold for unknowns."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from anyway_jax.errors import InputError
from anyway_jax.photos.model.choosing import (
    USUAL_SHARPNESS,
    Choice,
    HeldOutScores,
    SorterOptions,
    choose,
)
from anyway_jax.photos.model.distances import find_bursts, typical_distances
from anyway_jax.photos.model.heads import SNUG, Room, TrainingSet
from anyway_jax.photos.model.scorer import Matrix, Numbers, Sorter, Space, StoredHead, fit_space

_SAME_SCENE = 0.2
"""The squared distance within which two unit embeddings of a published network are one burst."""

_SUSPICIOUS_ODDS = 5.0
_Z = 1.959964
_NAMES = {
    "centroid": "centroids",
    "looks": "the looks head",
    "lda": "LDA",
    "neighbours": "the neighbours head",
}

_ACCEPT_ALL = -2.0
_FEWEST = 3
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class FitSummary:
    """What was chosen, and how it did on held-out labels.

    Attributes:
        head: The chosen head.
        uses_unlabelled: Whether the unlabelled examples moved its prototypes.
        reason: Those two choices and their grounds, in words.
        held_out: How many labels could be held out.
        accuracy: The share of those that came out right, or None without any.
        interval: Its 95% interval.
        warning: Why the threshold for unknown images cannot be trusted, if it cannot.
        familiarity: That of each held-out label, which sets the threshold. None if it is not known.
        independent: Their number, with each set of near-duplicates counted once.
    """

    head: str
    uses_unlabelled: bool
    reason: str
    held_out: int
    accuracy: float | None
    interval: Sequence[float] | None
    warning: str | None
    familiarity: Float[np.ndarray, " held_out"] | None
    independent: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Doubts:
    """What a fit has noticed about its labelled rows.

    Attributes:
        bursts: The rows of each set of near-duplicates, which stays in one fold and weighs as one
            photo. Under a published network their cosine is above 0.9, or higher if all the
            photos are alike.
        suspects: Each likely mislabel as its row, the class it looks like, and that probability,
            which is at least 50% and 5 times that of its own class.
    """

    bursts: list[list[int]]
    suspects: list[tuple[int, int, float]]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PhotoModel:
    """A fitted sorter, and the labelled embeddings that it stands for.

    Attributes:
        sorter: What scores an embedding.
        summary: How it came about.
        classes: The labels, in the order of the sorter's class numbers.
        examples: The labelled embeddings.
        truth: Their class numbers.
    """

    sorter: Sorter
    summary: FitSummary
    classes: np.ndarray
    examples: Matrix
    truth: Numbers

    @classmethod
    def of(
        cls, sorter: Sorter, summary: FitSummary, features: Matrix, labels: Sequence[Any]
    ) -> "PhotoModel":
        """From each embedding's label, or None."""
        classes, numbers = number_classes(labels)
        examples, truth = features[numbers >= 0], numbers[numbers >= 0]
        return cls(sorter=sorter, summary=summary, classes=classes, examples=examples, truth=truth)

    def label(self, number: int) -> Any:
        """The label behind a class number, as a plain Python value."""
        return self.classes.item(number)

    def at_rate(self, rate: float) -> "PhotoModel":
        """The model with the threshold for another reject rate."""
        threshold, warning = self.threshold_at(rate)
        return dataclasses.replace(
            self,
            sorter=dataclasses.replace(self.sorter, threshold=threshold),
            summary=dataclasses.replace(self.summary, warning=warning),
        )

    def threshold_at(self, rate: float) -> tuple[float, str | None]:
        """That threshold alone, and a warning if it is a guess."""
        summary, labelled = self.summary, (self._points, self.truth)
        assert summary.familiarity is not None
        return _threshold(
            rate, summary.familiarity, summary.independent, self.sorter.head, labelled
        )

    @functools.cached_property
    def _points(self) -> Matrix:
        return self.sorter.space.place(self.examples)


def number_classes(labels: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's position among them, or -1."""
    distinct = set(labels) - {None}
    if not distinct:
        raise InputError("No image has a label. Give at least one class one labelled image.")
    kinds = {type(label) for label in distinct}
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        classes = np.array(sorted(distinct))
    else:
        ordered = sorted(
            distinct, key=lambda x: (0, x) if isinstance(x, int | float) else (1, str(x))
        )
        classes = np.fromiter(ordered, object)
    number = {label: index for index, label in enumerate(classes.tolist())}
    return classes, np.array([number.get(label, -1) for label in labels])


def fit_model(
    features: Matrix,
    labels: Sequence[Any],
    settings: SorterOptions,
    *,
    tells_photos_apart: bool,
    room: Room = SNUG,
) -> tuple[PhotoModel, Doubts]:
    """Chooses a head, fits it, and calibrates it on held-out labels.

    Args:
        features: The embeddings.
        labels: Each one's label, or None.
        settings: What the user asked for.
        tells_photos_apart: Whether the encoder keeps different photos of one class apart, as the
            published ones do. One trained on few classes draws them together.
        room: What the embeddings are padded to.
    """
    classes = number_classes(labels)[1]
    space, strays = fit_space(features, classes, settings.metric)
    labelled, used = np.flatnonzero(classes >= 0), (classes >= 0) | ~strays
    data = _training_set(space, space.place(features)[used], classes[used], tells_photos_apart)
    data = dataclasses.replace(data, room=room)
    choice = choose(data, settings)
    head = data.fit(choice.candidate)
    held = choice.held
    independent = len(set(data.bursts[held.rows])) if held else 0
    familiarity = held.familiarity if held else np.empty(0)
    threshold, warning = _threshold(
        settings.reject_rate, familiarity, independent, head, (data.points, data.classes)
    )
    distinct = np.unique(data.bursts, return_index=True)[1]
    within, overall = typical_distances(data.points[distinct], data.classes[distinct])
    sorter = Sorter(
        space=space,
        head=head,
        sharpness=(held.sharpness if held else USUAL_SHARPNESS) / head.spacing(),
        threshold=threshold,
        within=within,
        overall=overall,
    )
    scored = held if data.classes.any() else None  # One class alone is always right.
    crowded = np.flatnonzero(np.bincount(data.bursts) > 1)
    summary = FitSummary(
        head=choice.candidate.head,
        uses_unlabelled=choice.candidate.uses_pile,
        reason=_reason(choice, len(data.pile)),
        held_out=len(familiarity),
        accuracy=scored.accuracy if scored else None,
        interval=wilson_interval(scored.accuracy, independent) if scored else None,
        warning=warning,
        familiarity=familiarity,
        independent=independent,
    )
    doubts = Doubts(
        bursts=[labelled[data.bursts == burst].tolist() for burst in crowded],
        suspects=_suspects(scored, labelled) if scored else [],
    )
    return PhotoModel.of(sorter, summary, features, labels), doubts


def _training_set(
    space: Space, points: Matrix, classes: Numbers, tells_photos_apart: bool
) -> TrainingSet:
    labelled, is_cosine = classes >= 0, space.origin is None
    within, overall = typical_distances(points[labelled], classes[labelled])
    limit = 0.0  # In few dimensions, unrelated points often lie close.
    if is_cosine and tells_photos_apart:
        limit = min(_SAME_SCENE, overall / 8)  # A fixed camera makes all photos alike.
    elif is_cosine:
        limit = (within or 0) / 20
    return TrainingSet(
        points=points[labelled],
        classes=classes[labelled],
        bursts=find_bursts(points[labelled], limit),
        pile=points[~labelled],
        centre=is_cosine,
    )


def wilson_interval(share: float, trials: int) -> tuple[float, float]:
    """The 95% score interval, which stays honest with few trials and at 100%."""
    middle = share + _Z**2 / (2 * trials)
    half = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2))
    scale = 1 + _Z**2 / trials
    return max((middle - half) / scale, 0.0), min((middle + half) / scale, 1.0)


def _reason(choice: Choice, pile: int) -> str:
    use = "with" if choice.candidate.uses_pile else "without"
    images = f", {use} the {pile:,} unlabelled image{'s' * (pile > 1)}" if pile else ""
    return f"Chose {_NAMES[choice.candidate.head]}{images}. {choice.grounds}"


def _suspects(held: HeldOutScores, labelled: Numbers) -> list[tuple[int, int, float]]:
    """The held-out labels that another class beats by far, the worst first."""
    probabilities = special.softmax(held.sharpness * held.scores, 1)
    best, top = probabilities.argmax(1), probabilities.max(1)
    own = probabilities[np.arange(len(best)), held.truth]
    rows = np.flatnonzero((top >= 0.5) & (top >= _SUSPICIOUS_ODDS * own))
    return [
        (int(labelled[held.rows[row]]), int(best[row]), float(top[row]))
        for row in rows[np.argsort(own[rows], kind="stable")]
    ]


def _threshold(
    rate: float,
    held_out: Float[np.ndarray, " n"],
    independent: int,
    head: StoredHead,
    labelled: tuple[Matrix, Numbers],
) -> tuple[float, str | None]:
    """The threshold that loses the share `rate` of known images, and a warning if it is a guess.

    A new known image is as likely to fall in any of the n + 1 gaps between n held-out ones. So the
    k-th lowest of those loses the share k / (n + 1), whatever their distribution.

    Args:
        rate: The share of known images that may be lost.
        held_out: The familiarity of labelled images to a head fitted without them.
        independent: Their number, with each burst counted once.
        head: The final head.
        labelled: The unit vectors that it was fitted on, and their classes.
    """
    if rate == 0:
        return _ACCEPT_ALL, None
    needed = max(math.ceil(1 / rate - 1e-9) - 1, _FEWEST)
    warning = (
        f"Too few labels to set the threshold for unknown images: losing {100 * rate:g}% of known "
        f"ones takes {needed} that can be held out, and there are {independent}. The threshold is "
        "a guess, so unknown images may get a class. Label more images, at least two in a class."
    )
    if independent < _FEWEST:
        return _from_other_classes(rate, head, *labelled), warning
    threshold = float(np.quantile(held_out, rate, method="weibull")) - _ROUNDING
    if independent < needed:  # Beyond the lowest of them, go on as an exponential tail would.
        tail = float(np.quantile(held_out, 0.5)) - threshold
        threshold -= tail * math.log((needed + 1) / (independent + 1)) / math.log(independent)
    # A class with one label is never held out, and its images are less familiar than the others'.
    if np.median(np.bincount(labelled[1])) == 1:
        threshold = min(threshold, _from_other_classes(rate, head, *labelled))
    return threshold, warning if independent < needed else None


def _from_other_classes(rate: float, head: StoredHead, points: Matrix, classes: Numbers) -> float:
    """A known image is seldom less familiar than the labels are to classes other than their own.

    Nor is it as unfamiliar as a random direction, whose cosine has the deviation 1 / √d.
    """
    guess, count = 2.25 / math.sqrt(max(points.shape[1], 32)), int(classes.max()) + 1
    if count > 1:
        if head.centre.any():  # The centre holds a share of each class, which its images lose.
            guess *= (1 - 1 / count) ** 2
        cosines = np.concatenate(list(head.similarities(points)))
        wrong = cosines[classes[:, None] != np.arange(count)[None]].reshape(-1, count - 1)
        low = float(min(wrong.mean(), wrong.max(1).min()))
        margin = 1 + 2 / count**2  # Few labels may all look alike by chance.
        guess = max(guess, 1 - margin * (1 - low) - _ROUNDING)
    return 1 - (1 - guess) * min(SorterOptions.reject_rate / rate, 1) ** 0.07
