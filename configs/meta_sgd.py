"""Meta-SGD: MAML that learns a step size for every weight (Li et al., 2017).

    python -m anyway_jax.main --config=configs/meta_sgd.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/meta_sgd.py:mini_imagenet
    python -m anyway_jax.main --config=configs/meta_sgd.py:mini_imagenet_fixed

The first two have any-way assignments, and the last is for 5 ways. Each takes minutes on a CPU.
docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals

PRESETS = rivals.presets({"step_rule.name": "meta_sgd"})


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
