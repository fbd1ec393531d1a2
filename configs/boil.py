"""BOIL: MAML whose inner loop adapts only the encoder (Oh et al., 2021).

    python -m anyway_jax.main --config=configs/boil.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/boil.py:mini_imagenet
    python -m anyway_jax.main --config=configs/boil.py:mini_imagenet_fixed

The first two have any-way assignments, and the last is for 5 ways. Each takes minutes on a CPU.
docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals

PRESETS = rivals.presets({"step_rule.name": "boil"}, any_way_rate=10.0, fixed_way_rate=10.0)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
