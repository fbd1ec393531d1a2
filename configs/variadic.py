"""The recommended config: one Conv4 for any way and any shot, from the parts of both papers.

    python -m anyway_jax.main --config=configs/variadic.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/variadic.py:omniglot

It is BANDE, trained on ways and shots drawn at random, with unlabelled images, the semantic loss
and warped images. It runs on a CPU. For a longer run, raise train.steps and optimizer.decay_steps
together. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _any_way_paper as any_way_paper
from anyway_jax.configs._pieces import OMNIGLOT, Piece, Presets
from anyway_jax.experiment.presets import choose_preset

VARIADIC: Piece = {
    "learner.name": "bande",
    "encoder.initializer": "xavier",
    "train": {"queries": 2, "unlabelled": 1, "distractors": 5, "warp": 0.1, "meta_batch": 2},
    "eval.learner.unlabelled_variance": None,  # so that unlabelled clusters can win an image
    "val": {"shots": (1,), "queries": 5},
}


def schedule(steps: int) -> Piece:
    """Adam, with a rate that falls to zero at the last update."""
    rate = {"learning_rate": 4e-3, "schedule": "cosine", "decay_steps": steps, "warmup_steps": 20}
    return {"train.steps": steps, "optimizer": rate}


QUICK: Piece = {
    "train": {"ways": (10, 20), "shots": (1,)},
    "val": {"every": 100, "ways": (20,)},
    "eval": {"ways": (5, 20), "shots": (1, 5)},
}
LONG: Piece = {
    "train": {"ways": (20, 40), "shots": (1, 1, 1, 2, 4), "log_every": 100},
    "val": {"every": 500, "ways": (20,), "episodes": 500},
    "eval": {"ways": (5, 20), "shots": (1, 5), "queries": 15, "episodes": 1000},
}

_METHOD = (VARIADIC, any_way_paper.prototype_semantic(1))
PRESETS: Presets = {
    "": (*_METHOD, QUICK, schedule(300)),
    "omniglot": (*_METHOD, LONG, OMNIGLOT, schedule(12_000)),
}


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
