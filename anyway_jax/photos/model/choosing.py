"""Choosing a head, and whether it uses the pile, from the user's own data.

Each head is cross-validated with and without the pile. Small differences are noise, so the first
candidate wins whose log-loss is within one standard error of the best. The order is neighbours,
lda, centroid and looks, each with the pile before without it, but looks comes first if a class has
two clear looks.

With one photo for each class nothing can be held out. The choice is then neighbours if that takes
part. Else centroids use the pile if two thirds of the classes have a clear cluster in it.
"""

import dataclasses
import functools
import numbers

import numpy as np
from jaxtyping import Float
from scipy import optimize

from anyway_jax import migrations
from anyway_jax.errors import InputError, require_choice
from anyway_jax.photos.model.distances import has_two_clear_looks
from anyway_jax.photos.model.heads import HEAD_NAMES, MOST_LABELS, Candidate, TrainingSet, likeness
from anyway_jax.photos.model.scorer import Numbers

METRICS = ("cosine", "euclidean")

USUAL_SHARPNESS = 16.0
"""Turns similarities, in units of a head's spacing, into logits where no held-out label does."""

MARGIN = 1.0
"""The standard errors by which a candidate's held-out loss must beat that of a preferred one."""

FOLDS = 5
NEVER_HELD_OUT = -1

_CLEAR_CLUSTER = 2.0  # labels' worth of unlabelled images
_STRANGERS = 0.65  # The `likeness` below which the pile is of other things than the labels.
_FEWEST_LABELS = 4
_ENOUGH_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class SorterOptions:
    """The arguments of `FewShotClassifier` other than its encoder, checked."""

    head: str = "auto"
    use_unlabelled: bool | str = "auto"
    reject_rate: float = 0.05
    metric: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "head", migrations.head(str(self.head)))
        require_choice("head", self.head, ("auto", *HEAD_NAMES))
        require_choice("metric", str(self.metric), ("auto", *METRICS))
        if self.use_unlabelled not in ("auto", True, False):
            raise InputError(
                f"use_unlabelled must be 'auto', True or False, but is {self.use_unlabelled!r}."
            )
        if not (isinstance(self.reject_rate, numbers.Real) and 0 <= self.reject_rate < 1):
            raise InputError(
                "The reject rate must be a share from 0 to below 1, such as 0.05 for 5%, "
                f"but is {self.reject_rate!r}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldOutScores:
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
    """The chosen candidate, the grounds in words, and its scores on any held-out labels."""

    candidate: Candidate
    grounds: str
    held: HeldOutScores | None


def choose(data: TrainingSet, settings: SorterOptions) -> Choice:
    """Cross-validates the candidates that the settings allow."""
    candidates, folds = _candidates(data, settings), _folds(data.classes, data.bursts)
    held = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    # Large label sets settle the choice in their first folds. Only the winner runs the others.
    first = int(np.searchsorted(np.cumsum([len(rows) for rows in held]), _ENOUGH_LABELS)) + 1

    @functools.cache
    def scores(candidate: Candidate, fold: int) -> HeldOutScores:
        return _score_fold(data, candidate, held[fold])

    def joined(candidate: Candidate, count: int) -> HeldOutScores:
        parts = [scores(candidate, fold) for fold in range(min(count, len(held)))]
        names = [field.name for field in dataclasses.fields(HeldOutScores)]
        return HeldOutScores(
            **{n: np.concatenate([getattr(part, n) for part in parts]) for n in names}
        )

    if len(candidates) == 1 and settings.head != "auto":
        best, grounds = candidates[0], "That is what was asked for."
    elif sum(map(len, held)) < _FEWEST_LABELS or not data.classes.any():
        best, grounds = _without_held_out_labels(data, candidates)
    else:
        best, grounds = _by_held_out_labels({each: joined(each, first) for each in candidates})
    return Choice(candidate=best, grounds=grounds, held=joined(best, len(held)) if held else None)


def _candidates(data: TrainingSet, settings: SorterOptions) -> list[Candidate]:
    """In order of preference. A head that would equal the centroids is left out."""
    heads = [settings.head]
    if settings.head == "auto":
        points, classes, bursts = data.points, data.classes, data.bursts
        firsts = np.unique(classes, return_index=True)[1]
        varies = np.square(points - points[firsts[classes]]).sum() > 1e-10
        heads = ["lda", "centroid"] if varies else ["centroid"]
        if varies and (task := data.adapt(Candidate("looks", False))).mask.sum() > len(firsts):
            looks = np.asarray(task.assignments[: len(points)])
            clear = has_two_clear_looks(points, classes, bursts, looks)
            heads.insert(0 if clear else len(heads), "looks")
    uses = [True, False] if settings.use_unlabelled == "auto" else [bool(settings.use_unlabelled)]
    uses = uses if len(data.pile) else [False]
    candidates = [Candidate(head, use) for head in heads for use in uses]
    if settings.head == "auto" and True in uses and _suits_neighbours(data):
        candidates.insert(len(uses) * (heads[0] == "looks"), Candidate("neighbours", True))
    return candidates


def _suits_neighbours(data: TrainingSet) -> bool:
    """It takes the cosine metric, two classes, few labels, and a larger pile of similar things."""
    few = data.classes.any() and len(data.points) < min(len(data.pile), MOST_LABELS)
    return bool(data.centre and few and likeness(data.points, data.pile) >= _STRANGERS)


def _folds(classes: Numbers, bursts: Numbers) -> np.ndarray:
    """Each row's fold. A class's bursts go round the folds, and every fold leaves it an example."""
    fold_of: dict[int, int] = {}
    for row in np.argsort(classes, kind="stable"):
        fold_of.setdefault(bursts[row], len(fold_of) % FOLDS)
    folds = np.array([fold_of[burst] for burst in bursts])
    for number in range(classes.max() + 1):
        own = np.flatnonzero(classes == number)
        if len(set(folds[own])) == 1:
            folds[np.isin(bursts, bursts[own])] = NEVER_HELD_OUT
    return folds


def _score_fold(data: TrainingSet, candidate: Candidate, rows: Numbers) -> HeldOutScores:
    head = data.fit(candidate, without=rows)
    similarities = np.concatenate(list(head.similarities(data.points[rows])))
    familiarity = similarities.max(1)
    scores = ((similarities - familiarity[:, None]) / head.spacing()).astype(np.float32)
    return HeldOutScores(
        rows=rows, truth=data.classes[rows], scores=scores, familiarity=familiarity
    )


def _by_held_out_labels(results: dict[Candidate, HeldOutScores]) -> tuple[Candidate, str]:
    """The first candidate that is not clearly worse than the best: few labels are noisy judges."""
    least = min((result.losses for result in results.values()), key=np.mean)

    def is_close(result: HeldOutScores) -> bool:
        excess = result.losses - least
        return bool(excess.mean() <= MARGIN * excess.std() / len(excess) ** 0.5 + 0.01)

    best = next(candidate for candidate, result in results.items() if is_close(result))
    listed = "; ".join(f"{c} {t.accuracy:.0%}, {t.losses.mean():.2f}" for c, t in results.items())
    return best, f"No other did clearly better on held-out labels (accuracy, log-loss): {listed}."


def _without_held_out_labels(
    data: TrainingSet, candidates: list[Candidate]
) -> tuple[Candidate, str]:
    """The pile's own shape is then the only evidence: do the labels lie in clusters of it?"""
    best, grounds = candidates[0], "Too few labels could be held out to compare heads"
    plain = Candidate(best.head, False)
    if not best.uses_pile or plain not in candidates or best.head == "neighbours":
        return best, f"{grounds}."
    task, classes = data.adapt(best), data.classes.max() + 1
    found = len(set(task.labels[task.adopted >= _CLEAR_CLUSTER]))
    grounds += f"; {found} of {classes} classes have a clear cluster among the unlabelled images."
    return (best if 3 * found >= 2 * classes else plain), grounds
