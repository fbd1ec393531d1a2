"""The familiarity below which an image is called unknown."""

import math

import numpy as np
from jaxtyping import Float

from anyway_jax.photos.heads import Head

_ACCEPT_ALL = -2.0
_FEWEST = 3
_ROUNDING = 1e-6


def find_threshold(
    held_out: Float[np.ndarray, " n"], independent: int, rate: float, head: Head
) -> tuple[float, str | None]:
    """The threshold that loses the share `rate` of known images, and a warning if it is a guess.

    A new known image is as likely to fall in any of the n + 1 gaps between n held-out ones. So the
    k-th lowest of those loses the share k / (n + 1), whatever their distribution.

    Args:
        held_out: The familiarity of labelled images to a head fitted without them.
        independent: Their number, with each burst counted once.
        rate: The share of known images that may be lost.
        head: The final head.
    """
    if rate == 0:
        return _ACCEPT_ALL, None
    needed = max(math.ceil(1 / rate - 1e-9) - 1, _FEWEST)
    warning = (
        f"Too few labels to set the threshold for unknown images: losing {100 * rate:g}% of known "
        f"ones takes {needed} that can be held out, and there are {independent}. The threshold is "
        "a guess. Label more images, at least two in a class, or set the reject rate to 0."
    )
    if independent < _FEWEST:
        return _from_other_classes(head), warning
    threshold = float(np.quantile(held_out, rate, method="weibull")) - _ROUNDING
    if independent >= needed:
        return threshold, None
    # Beyond the lowest of them, go on as an exponential tail would.
    tail = float(np.quantile(held_out, 0.5)) - threshold
    return threshold - tail * math.log((needed + 1) / (independent + 1)) / math.log(
        independent
    ), warning


def _from_other_classes(head: Head) -> float:
    """Each class is a stranger to the others: a known image should be nearer than they are."""
    prototypes = head.prototypes.astype(np.float64)
    if not head.owners.any():
        return 0.5
    others = head.owners[:, None] != head.owners[None]
    nearest = float(np.median(np.where(others, prototypes @ prototypes.T, -1).max(1)))
    return nearest + (1 - nearest) / 8
