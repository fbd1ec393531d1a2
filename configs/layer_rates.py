"""MAML that learns a step size for every layer and step, as MAML++ does (Antoniou et al., 2019).

    python -m anyway_jax.main --config=configs/layer_rates.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/layer_rates.py:mini_imagenet
    python -m anyway_jax.main --config=configs/layer_rates.py:mini_imagenet_fixed

The first two have any-way assignments, and the last is for 5 ways. Each takes minutes on a CPU.
docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals

PRESETS = rivals.presets(
    {"step_rule": {"name": "layer_rates", "steps": 2}, "learner.inner_steps": 2}
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
