"""From embeddings and class numbers to a sorter, and the evidence for it."""

import numpy as np
from scipy import special

from anyway_jax.photos.bursts import find_bursts, make_folds
from anyway_jax.photos.candidates import Lesson
from anyway_jax.photos.evidence import Evidence, wilson_interval
from anyway_jax.photos.heads import Numbers
from anyway_jax.photos.looks import typical_distances
from anyway_jax.photos.selection import USUAL_SHARPNESS, Choice, Trial, choose
from anyway_jax.photos.settings import Settings
from anyway_jax.photos.sorter import Sorter
from anyway_jax.photos.space import Matrix, Space, fit_space
from anyway_jax.photos.threshold import find_threshold

_SAME_SCENE = 0.2
"""The squared distance within which two unit embeddings of a published network are one burst."""

_SUSPICIOUS_ODDS = 5.0
_NAMES = {"centroid": "centroids", "bande": "BANDE", "linear": "the linear head"}


def train(
    features: Matrix, classes: Numbers, settings: Settings, *, tells_photos_apart: bool
) -> tuple[Sorter, Evidence]:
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
    lesson = _lesson(space, space.place(features)[used], classes[used], tells_photos_apart)
    choice = choose(lesson, make_folds(lesson.classes, lesson.bursts), settings)
    head, _ = lesson.fit(choice.candidate)
    trial = choice.trial
    independent = len(set(lesson.bursts[trial.rows])) if trial else 0
    familiarity = trial.familiarity if trial else np.empty(0)
    threshold, warning = find_threshold(familiarity, independent, settings.reject_rate, head)
    distinct = np.unique(lesson.bursts, return_index=True)[1]
    typical = typical_distances(lesson.points[distinct], lesson.classes[distinct])
    sorter = Sorter(
        space=space,
        head=head,
        sharpness=(trial.sharpness if trial else USUAL_SHARPNESS) / head.spacing(),
        threshold=threshold,
        within=typical.within,
        overall=typical.overall,
    )
    scored = trial if lesson.classes.any() else None  # One class alone is always right.
    crowded = np.flatnonzero(np.bincount(lesson.bursts) > 1)
    evidence = Evidence(
        head=choice.candidate.head,
        uses_unlabelled=choice.candidate.uses_pile,
        reason=_reason(choice, len(lesson.pile)),
        held_out=len(familiarity),
        accuracy=scored.accuracy if scored else None,
        interval=wilson_interval(scored.accuracy, independent) if scored else None,
        bursts=[labelled[lesson.bursts == burst].tolist() for burst in crowded],
        suspects=_suspects(scored, labelled) if scored else [],
        warning=warning,
    )
    return sorter, evidence


def _lesson(space: Space, points: Matrix, classes: Numbers, tells_photos_apart: bool) -> Lesson:
    labelled, is_cosine = classes >= 0, space.origin is None
    typical = typical_distances(points[labelled], classes[labelled])
    limit = 0.0  # In few dimensions, unrelated points often lie close.
    if is_cosine and tells_photos_apart:
        limit = min(_SAME_SCENE, typical.overall / 8)  # A fixed camera makes all photos alike.
    elif is_cosine:
        limit = (typical.within or 0) / 20
    # The mean of one class would take that class's own direction away.
    centres = is_cosine and classes.max() > 0
    return Lesson(
        points=points[labelled],
        classes=classes[labelled],
        bursts=find_bursts(points[labelled], limit),
        pile=points[~labelled],
        centre=points.mean(0) if centres else np.zeros_like(points[0]),
    )


def _reason(choice: Choice, pile: int) -> str:
    use = "with" if choice.candidate.uses_pile else "without"
    images = f", {use} the {pile:,} unlabelled image{'s' * (pile > 1)}" if pile else ""
    return f"Chose {_NAMES[choice.candidate.head]}{images}. {choice.grounds}"


def _suspects(trial: Trial, labelled: Numbers) -> list[tuple[int, int, float]]:
    """The held-out labels that another class beats by far, the worst first."""
    probabilities = special.softmax(trial.sharpness * trial.scores, 1)
    best, top = probabilities.argmax(1), probabilities.max(1)
    own = probabilities[np.arange(len(best)), trial.truth]
    rows = np.flatnonzero((top >= 0.5) & (top >= _SUSPICIOUS_ODDS * own))
    return [
        (int(labelled[trial.rows[row]]), int(best[row]), float(top[row]))
        for row in rows[np.argsort(own[rows], kind="stable")]
    ]
