"""The least familiarity of a known image."""

import math

import numpy as np
from jaxtyping import Float

from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.scorer import Matrix, Numbers, StoredHead

_ACCEPT_ALL = -2.0
_FEWEST = 3
_ROUNDING = 1e-6


def threshold_for(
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
