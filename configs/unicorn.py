"""UNICORN-MAML: every class starts from the same output of the head (Ye and Chao, 2022).

    python -m anyway_jax.main --config=configs/unicorn.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/unicorn.py:mini_imagenet

It trains at one way and serves any. It has no any-way assignments, since all would be the same.
Both take minutes on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals
from anyway_jax.runs.presets import Piece, Presets, Recipe

UNICORN: Piece = {"learner": {"outputs": 1, "first_order": True, "temperature": 0.5}}
QUICK: Recipe = (rivals.FIXED_WAY, UNICORN, rivals.QUICK)
THREE_STEPS: Piece = {"learner": {"inner_steps": 3, "inner_rate": 0.1}}

PRESETS = Presets(
    recipes={
        "": (*QUICK, THREE_STEPS),
        "omniglot": (*QUICK, THREE_STEPS, rivals.ON_OMNIGLOT),
        "mini_imagenet": rivals.on_mini_imagenet(rivals.FIXED_WAY, UNICORN, 0.3),
    }
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
