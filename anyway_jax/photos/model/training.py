"""From examples to a fitted model: its head, its calibration and its threshold for unknowns."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.model.candidates import TrainingSet
from anyway_jax.photos.model.choosing import (
    USUAL_SHARPNESS,
    Choice,
    HeldOutScores,
    SorterOptions,
    choose,
)
from anyway_jax.photos.model.distances import find_bursts, typical_distances
from anyway_jax.photos.model.examples import Copies, Examples, number_classes, without_copies
from anyway_jax.photos.model.scorer import Matrix, Numbers, Sorter, Space, fit_space
from anyway_jax.photos.model.threshold import threshold_for

_SAME_SCENE = 0.2
"""The squared distance within which two unit embeddings of a published network are one burst."""

_SUSPICIOUS_ODDS = 5.0
_Z = 1.959964
_NAMES = {
    "centroid": "centroids",
    "bande": "BANDE",
    "linear": "the linear head",
    "neighbours": "the neighbours head",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FitSummary:
    """Plain values, as the model file stores them. Rows count all the examples.

    Attributes:
        head: The chosen head.
        uses_unlabelled: Whether the unlabelled examples moved its prototypes.
        reason: Those two choices and their grounds, in words.
        held_out: How many labels could be held out.
        accuracy: The share of those that came out right, or None without any.
        interval: Its 95% interval.
        bursts: The rows of each set of near-duplicates.
        suspects: Each likely mislabel as its row, the class it looks like, and that probability.
        warning: Why the threshold for unknown images cannot be trusted, if it cannot.
        familiarity: That of each held-out label, which sets the threshold. Format 1 lacks it.
        independent: Their number, with each set of near-duplicates counted once.
    """

    head: str
    uses_unlabelled: bool
    reason: str
    held_out: int
    accuracy: float | None
    interval: Sequence[float] | None
    bursts: list[list[int]]
    suspects: Sequence[tuple[int, int, float]]
    warning: str | None
    familiarity: Float[np.ndarray, " held_out"] | None = None
    independent: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PhotoModel:
    """All that predicting needs, and all that learning more classes later needs.

    Attributes:
        encoder: What embeds images; None for a model of embeddings.
        settings: What the user asked for.
        examples: The embeddings that it learned from.
        classes: The labels, in the order of the sorter's class numbers.
        sorter: What scores an embedding.
        summary: What was chosen, and how it did on held-out labels. Its rows are the examples'.
        notes: Whether the photos were cropped to "boxes", and what the "page" keeps.
    """

    encoder: Encoder | None
    settings: SorterOptions
    examples: Examples
    classes: np.ndarray
    sorter: Sorter
    summary: FitSummary
    notes: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def label(self, number: int) -> Any:
        """The label behind a class number, as a plain Python value."""
        return self.classes.item(number)


def fit_model(
    examples: Examples, encoder: Encoder | None, settings: SorterOptions
) -> tuple[PhotoModel, Copies]:
    """Learns from the examples, each image once."""
    examples, copies = without_copies(examples)
    classes, numbers = number_classes(examples.labels)
    published = encoder is not None and encoder.revision is not None
    sorter, summary = _train(examples.features, numbers, settings, tells_photos_apart=published)
    model = PhotoModel(
        encoder=encoder,
        settings=settings,
        examples=examples,
        classes=classes,
        sorter=sorter,
        summary=summary,
    )
    return model, copies


def with_reject_rate(model: PhotoModel, rate: float) -> PhotoModel:
    """The model with the threshold for another rate. One of format 1 must be fitted again."""
    settings, summary = dataclasses.replace(model.settings, reject_rate=rate), model.summary
    if summary.familiarity is None:
        return fit_model(model.examples, model.encoder, settings)[0]
    classes = number_classes(model.examples.labels)[1]
    rows = classes >= 0
    labelled = model.sorter.space.place(model.examples.features[rows]), classes[rows]
    threshold, warning = threshold_for(
        rate, summary.familiarity, summary.independent, model.sorter.head, labelled
    )
    return dataclasses.replace(
        model,
        settings=settings,
        sorter=dataclasses.replace(model.sorter, threshold=threshold),
        summary=dataclasses.replace(summary, warning=warning),
    )


def _train(
    features: Matrix, classes: Numbers, settings: SorterOptions, *, tells_photos_apart: bool
) -> tuple[Sorter, FitSummary]:
    """Chooses a head, fits it, and calibrates it on held-out labels.

    Args:
        features: The embeddings.
        classes: Each one's class number, or -1.
        settings: What the user asked for.
        tells_photos_apart: Whether the encoder keeps different photos of one class apart, as the
            published ones do. One trained on few classes draws them together.
    """
    space, strays = fit_space(features, classes, settings.metric)
    labelled, used = np.flatnonzero(classes >= 0), (classes >= 0) | ~strays
    data = _training_set(space, space.place(features)[used], classes[used], tells_photos_apart)
    choice = choose(data, settings)
    head = data.fit(choice.candidate)
    held = choice.held
    independent = len(set(data.bursts[held.rows])) if held else 0
    familiarity = held.familiarity if held else np.empty(0)
    threshold, warning = threshold_for(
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
        bursts=[labelled[data.bursts == burst].tolist() for burst in crowded],
        suspects=_suspects(scored, labelled) if scored else [],
        warning=warning,
        familiarity=familiarity,
        independent=independent,
    )
    return sorter, summary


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
