"""The memory network of Kaiser et al. (2017): a nonparametric baseline of the BANDE paper.

    python -m anyway_jax.main --config=configs/memory_network.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/memory_network.py:omniglot

The omniglot preset needs an accelerator; 98.4% is published at 5 ways and 1 shot. omniglot_short
runs on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _baselines as baselines
from anyway_jax.configs import bande as paper
from anyway_jax.runs.presets import Piece, Presets

MEMORY: Piece = {
    "learner.name": "memory_network",
    "encoder.name": "paired_conv",
    "optimizer": {"name": "adam", "learning_rate": 1e-4, "epsilon": 1e-4, "clip_norm": 5.0},
}
SHORT: Piece = {
    **baselines.short_run(2400),
    "encoder": {"channels": 16, "dropout": 0.0},
    "optimizer.learning_rate": 1e-3,
    "train.ways": (20,),
    "train.queries": 1,
    "val.ways": (5,),
}
SMALL: Piece = {"encoder.dropout": 0.0, "optimizer": {"learning_rate": 1e-3, "schedule": "cosine"}}
# Five classes with one example and five queries each make the authors' sequence of 30.
PUBLISHED: Piece = {"train": {"steps": 100_000, "meta_batch": 16, "queries": 5}}

FIRST = baselines.recipes((MEMORY,), SHORT, PUBLISHED)
PRESETS = Presets(
    recipes={**FIRST, "mini_imagenet_shot_sweep": (*FIRST["omniglot"], baselines.MINI_SHOT_SWEEP)},
    changes={**paper.VARIADIC_TESTS, "small": baselines.small(1, SMALL)},
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
