"""UNICORN-MAML: every class starts from the same output of the head (Ye and Chao, 2022).

    python -m anyway_jax.main --config=configs/unicorn.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/unicorn.py:mini_imagenet

It trains at one way and serves any. It has no any-way assignments, since all would be the same.
Both take minutes on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals
from anyway_jax.configs._pieces import Piece, Presets
from anyway_jax.runs.presets import choose_preset

UNICORN: Piece = {"learner": {"outputs": 1, "first_order": True, "temperature": 0.5}}

PRESETS: Presets = {
    "": (
        rivals.FIXED_WAY,
        UNICORN,
        rivals.QUICK,
        {"learner": {"inner_steps": 3, "inner_rate": 0.1}},
    ),
    "mini_imagenet": rivals.on_mini_imagenet(rivals.FIXED_WAY, UNICORN, 0.3),
}
PRESETS["omniglot"] = (*PRESETS[""], rivals.ON_OMNIGLOT)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
