"""Choosing a head, and whether it uses the pile, from the user's own data."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float
from scipy import optimize

from anyway_jax.photos.candidates import Candidate, Lesson
from anyway_jax.photos.heads import Numbers
from anyway_jax.photos.looks import has_two_clear_looks
from anyway_jax.photos.settings import Settings

USUAL_SHARPNESS = 16.0
"""Turns similarities, in units of a head's spacing, into logits where no held-out label does."""

MARGIN = 1.0
"""The standard errors by which a candidate's held-out loss must beat that of a preferred one."""

_CLEAR_CLUSTER = 2.0  # labels' worth of recruits
_FEWEST_LABELS = 4
_ENOUGH_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """How one candidate did on labels that it had not seen.

    Attributes:
        rows: The labelled rows that were held out.
        truth: Their classes.
        scores: Their similarity to each class less the best one, in units of the head's spacing.
        familiarity: Their similarity to the nearest prototype.
    """

    rows: Numbers
    truth: Numbers
    scores: Float[np.ndarray, "n classes"]
    familiarity: Float[np.ndarray, " n"]

    @property
    def accuracy(self) -> float:
        """The share of rows whose best class is their own."""
        return float(np.mean(self.scores.argmax(1) == self.truth))

    @functools.cached_property
    def sharpness(self) -> float:
        """What makes the scores calibrated logits. A prior keeps it finite when all are right."""

        def cost(shift: float) -> float:
            return float(self._losses(USUAL_SHARPNESS * np.exp(shift)).sum()) + shift**2 / 2

        best = optimize.minimize_scalar(cost, bounds=(-5, 7), options={"xatol": 0.02})
        return float(USUAL_SHARPNESS * np.exp(best.x))

    @functools.cached_property
    def losses(self) -> Float[np.ndarray, " n"]:
        """Each row's log-loss, which tells heads apart from fewer labels than accuracy does."""
        return self._losses(self.sharpness)

    def _losses(self, sharpness: float) -> np.ndarray:
        logits = float(sharpness) * self.scores
        return np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), self.truth]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """The chosen candidate, the grounds in words, and its trial if any label could be held out."""

    candidate: Candidate
    grounds: str
    trial: Trial | None


def choose(lesson: Lesson, folds: Numbers, settings: Settings) -> Choice:
    """Cross-validates the candidates that the settings allow."""
    candidates = _candidates(lesson, settings)
    held = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    # Large label sets settle the choice in their first folds. Only the winner runs the others.
    first = int(np.searchsorted(np.cumsum([len(rows) for rows in held]), _ENOUGH_LABELS)) + 1
    rests = [lesson.only(np.setdiff1d(np.arange(len(folds)), rows)) for rows in held]

    @functools.cache
    def trial(candidate: Candidate, fold: int) -> Trial:
        return _trial(rests[fold], candidate, lesson, held[fold])

    def joined(candidate: Candidate, count: int) -> Trial:
        parts = [trial(candidate, fold) for fold in range(min(count, len(held)))]
        names = [field.name for field in dataclasses.fields(Trial)]
        return Trial(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})

    if len(candidates) == 1 and settings.head != "auto":
        best, grounds = candidates[0], "That is what was asked for."
    elif sum(map(len, held)) < _FEWEST_LABELS or not lesson.classes.any():
        best, grounds = _without_held_out_labels(lesson, candidates)
    else:
        best, grounds = _by_held_out_labels({each: joined(each, first) for each in candidates})
    return Choice(candidate=best, grounds=grounds, trial=joined(best, len(held)) if held else None)


def _candidates(lesson: Lesson, settings: Settings) -> list[Candidate]:
    """In order of preference. A head that would equal the centroids is left out."""
    heads = [settings.head]
    if settings.head == "auto":
        heads = ["centroid"] if lesson.transform is None else ["linear", "centroid"]
        classes = lesson.classes.max() + 1
        if lesson.looks.max() >= classes:
            clear = has_two_clear_looks(lesson.points, lesson.classes, lesson.bursts, lesson.looks)
            heads.insert(0 if clear else len(heads), "bande")
    uses = [True, False] if settings.use_unlabelled == "auto" else [bool(settings.use_unlabelled)]
    return [
        Candidate(head, use) for head in heads for use in (uses if len(lesson.pile) else [False])
    ]


def _trial(rest: Lesson, candidate: Candidate, lesson: Lesson, rows: Numbers) -> Trial:
    head, _ = rest.fit(candidate)
    similarities = np.concatenate(list(head.similarities(lesson.points[rows])))
    familiarity = similarities.max(1)
    scores = ((similarities - familiarity[:, None]) / head.spacing()).astype(np.float32)
    return Trial(rows=rows, truth=lesson.classes[rows], scores=scores, familiarity=familiarity)


def _by_held_out_labels(trials: dict[Candidate, Trial]) -> tuple[Candidate, str]:
    """The first candidate that is not clearly worse than the best: few labels are noisy judges."""
    least = min((trial.losses for trial in trials.values()), key=np.mean)

    def is_close(trial: Trial) -> bool:
        excess = trial.losses - least
        return bool(excess.mean() <= MARGIN * excess.std() / len(excess) ** 0.5 + 0.01)

    best = next(candidate for candidate, trial in trials.items() if is_close(trial))
    listed = "; ".join(f"{c} {t.accuracy:.0%}, {t.losses.mean():.2f}" for c, t in trials.items())
    return best, f"No other did clearly better on held-out labels (accuracy, log-loss): {listed}."


def _without_held_out_labels(lesson: Lesson, candidates: list[Candidate]) -> tuple[Candidate, str]:
    """The pile's own shape is then the only evidence: do the labels lie in clusters of it?"""
    best, grounds = candidates[0], "Too few labels could be held out to compare heads"
    plain = Candidate(best.head, False)
    if not best.uses_pile or plain not in candidates:
        return best, f"{grounds}."
    head, taken = lesson.fit(best)
    found, classes = len(set(head.owners[taken >= _CLEAR_CLUSTER])), head.owners[-1] + 1
    grounds += f"; {found} of {classes} classes have a clear cluster among the unlabelled images."
    return (best if 3 * found >= 2 * classes else plain), grounds
