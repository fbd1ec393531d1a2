"""What a fit chose, and what the held-out labels say of it."""

import dataclasses
import math
from collections.abc import Sequence

_Z = 1.959964


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence:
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


def wilson_interval(share: float, trials: int) -> tuple[float, float]:
    """The 95% score interval, which stays honest with few trials and at 100%."""
    middle = share + _Z**2 / (2 * trials)
    half = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2))
    scale = 1 + _Z**2 / trials
    return max((middle - half) / scale, 0.0), min((middle + half) / scale, 1.0)
