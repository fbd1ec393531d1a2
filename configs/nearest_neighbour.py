"""Nearest neighbour in a learned embedding: every support example is a prototype.

    python -m anyway_jax.main --config=configs/nearest_neighbour.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/nearest_neighbour.py:omniglot

It is the control for the alphabet experiment, whose queries are other drawings of the support's
characters.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import bande as paper
from anyway_jax.runs.presets import Piece, Presets

NEAREST: Piece = {"learner.name": "nearest_neighbour"}

PRESETS = Presets(
    recipes={"": (NEAREST, paper.RMSPROP, paper.QUICK), **paper.experiments(NEAREST)},
    changes=paper.TESTS,
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
