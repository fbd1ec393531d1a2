"""Moving prototypes towards the unlabelled images that clearly belong to them.

As in BANDE, the unlabelled images are shared softly among the prototypes and something that takes
the strangers. A pile may be nearly all strangers, so three guards keep them from taking a class
over. The constants were chosen on the validation classes of mini-ImageNet and Cars.
"""

import numpy as np
from jaxtyping import Float

from anyway_jax.photos.heads import blocks
from anyway_jax.photos.space import Matrix, unit

PASSES = 2
SHARPNESS = 30.0
DEVIATIONS = 6.0
"""How far above a stranger's similarity an image must be to join a prototype."""
BELONGING = (0.5, 0.7)
"""A prototype's labels must be this similar to its recruits, relative to those among themselves."""
WORTH = 5.0
"""The recruits of one prototype together weigh at most as much as this many labels."""

_SAMPLE = 2000


def refine(
    sums: Matrix, counts: Float[np.ndarray, " prototypes"], pile: Matrix
) -> tuple[Matrix, Float[np.ndarray, " prototypes"]]:
    """The moved prototypes, and how many labels' worth of the pile each has taken up.

    Args:
        sums: The sum of each prototype's labelled unit vectors.
        counts: Their number.
        pile: The unlabelled unit vectors.
    """
    prototypes, taken = unit(sums), np.zeros(len(sums))
    for _ in range(PASSES):
        usual, level = _stranger_levels(prototypes, pile)
        recruits, mass, squares = _recruit(prototypes, pile, level, SHARPNESS / (1 - usual))
        among = (np.square(recruits).sum(1) - squares) / np.maximum(mass**2 - squares, 1e-6)
        across = (sums * recruits).sum(1) / np.maximum(counts * mass, 1e-9)
        belonging = np.interp((across - usual) / np.maximum(among - usual, 1e-6), BELONGING, (0, 1))
        weights = belonging * WORTH / (WORTH + mass)
        prototypes = unit(sums + weights[:, None] * recruits).astype(pile.dtype)
        taken = weights * mass
    return prototypes, taken


def _stranger_levels(prototypes: Matrix, pile: Matrix) -> tuple[float, float]:
    """The usual similarity of an image to a class not its own, and one that is hardly reached.

    An image is of one class at most, so all but its best similarity are a stranger's, whatever
    the pile holds. With under three prototypes, some of the pile's own images stand in for more.
    """
    sample = pile[:: -(-len(pile) // _SAMPLE)]
    others = np.sort(sample @ prototypes.T, 1)[:, :-1]
    if len(prototypes) < 3:
        others = np.sort(sample @ sample[:: -(-len(sample) // 8)].T, 1)[:, : -1 or None]
    if not others.size:
        return 0.0, 0.75
    low, usual = (
        float(q) for q in np.quantile(others[:, :: -(-others.shape[1] // 100)], [0.16, 0.5])
    )
    usual = min(usual, 1 - 1e-6)
    level = max(usual + DEVIATIONS * (usual - low), float(np.quantile(others[:, -1], 0.9)))
    return usual, min(level, 1 - (1 - usual) / 4)  # Half a stranger's distance is always near.


def _recruit(
    prototypes: Matrix, pile: Matrix, level: float, sharpness: float
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Each prototype's sums: of its shares times the images, of its shares, and their squares."""
    recruits, (mass, squares) = np.zeros(prototypes.shape), np.zeros((2, len(prototypes)))
    for block in blocks(pile):
        shares = block @ prototypes.T
        top = np.maximum(shares.max(1, keepdims=True), level)
        shares -= top
        shares *= sharpness
        np.exp(shares.clip(-20, out=shares), out=shares)  # Smaller shares would be slow subnormals.
        shares /= shares.sum(1, keepdims=True) + np.exp(sharpness * (level - top))
        recruits += shares.T @ block
        mass += shares.sum(0)
        squares += np.einsum("ij,ij->j", shares, shares)
    return recruits, mass, squares
