"""From per-episode scores to a figure with its interval."""

import math

import numpy as np
from numpy.typing import ArrayLike


def mean_and_ci95(scores: ArrayLike) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% interval: 1.96 standard errors.

    One score has no interval, which is None.
    """
    scores = np.asarray(scores, np.float64)
    if len(scores) < 2:
        return float(scores.mean()), None
    return float(scores.mean()), 1.96 * float(scores.std(ddof=1)) / math.sqrt(len(scores))


def summary(name: str, scores: ArrayLike) -> dict[str, object]:
    """The part of a result row that gives its main figure, interval and per-episode scores."""
    mean, ci95 = mean_and_ci95(scores)
    kept = np.round(np.asarray(scores, np.float64), 6).tolist()
    return {"episodes": len(kept), name: mean, "ci95": ci95, "scores": kept}
