"""Reptile (Nichol et al., 2018): a first-order baseline of the BANDE paper.

    python -m anyway_jax.main --config=configs/reptile.py  # a quick start, offline
    anyway-jax train --config=reptile:omniglot --workdir=runs/reptile_omniglot
    anyway-jax train --config=reptile:omniglot_20way  # starts from that run

The omniglot preset needs an accelerator, and omniglot_short runs on a CPU. docs/results.md has
our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _baselines as baselines
from anyway_jax.runs.presets import Piece


def annealed(steps: int) -> Piece:
    """The outer step falls from 1 to 0 over the run."""
    outer = {"name": "sgd", "learning_rate": 1.0, "schedule": "linear"}
    return {"optimizer": outer, "train.steps": steps}


def new_head(way: int) -> Piece:
    """The authors' 20-way settings. The encoder still adapts within an episode.

    Beyond 20 ways a test takes more steps, so that it still sees each example 25 times.
    """
    return {
        **annealed(baselines.RETRAINING_STEPS),
        "learner": {"outputs": way, "inner_steps": 10, "inner_rate": 5e-4, "inner_batch": 20},
        "train": {"shots": (10,), "freeze": ("encoder",)},
        "eval.learner": {"inner_batch": 10, "inner_steps": 25 * max(way, 20) // 10},
    }


REPTILE: Piece = {
    "learner": {"name": "reptile", "inner_steps": 5, "inner_rate": 1e-3, "inner_batch": 10},
    "encoder.initializer": "xavier",
    "train": {"shots": (10,), "queries": 1, "meta_batch": 5},
    "val.shots": (1,),
    "eval": {"queries": 1, "learner": {"inner_steps": 50, "inner_batch": 5}},
}
STRIDED: Piece = {"encoder.strided": True}
SHORT: Piece = {**baselines.short_run(2500), **annealed(2500), "train.meta_batch": 1}
ON_MINI: Piece = {
    **annealed(100_000),
    "encoder.channels": 32,
    "learner.inner_steps": 8,
    "train.shots": (15,),
}
RANDOM_HEAD: Piece = {
    "eval.learner": {"head_start": "random", "inner_steps": 100, "inner_batch": None}
}
CONVERGED: Piece = {
    "eval.learner": {"inner_steps": 1000, "inner_batch": None, "inner_tolerance": 1e-4}
}

PRESETS = baselines.gradient_based(
    "reptile",
    baselines.recipes((REPTILE, STRIDED), SHORT, annealed(100_000) | baselines.TRANSDUCTIVE),
    new_head,
    on_mini=(REPTILE, ON_MINI),
    random_head=RANDOM_HEAD,
    converged=CONVERGED,
    small=baselines.small(5, {}),
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
