"""The recommended config: one Conv4 for any way and any shot, from the parts of both papers.

    python -m anyway_jax.main --config=configs/variadic.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/variadic.py:omniglot

It is BANDE, trained on ways and shots drawn at random, with unlabelled images, the semantic loss
and warped and mirrored images. It runs on a CPU. For a longer run, raise train.steps and
optimizer.decay_steps together. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _any_way_paper as any_way_paper
from anyway_jax.configs._pieces import OMNIGLOT, Piece, Presets
from anyway_jax.experiment.presets import choose_preset

VARIADIC: Piece = {
    "learner.name": "bande",
    "encoder.initializer": "xavier",
    "optimizer.weight_decay": 1e-4,
    # Images are the cost, and many classes with few images each teach the most.
    "train": {"queries": 1, "meta_batch": 1, "warp": 0.1, "mirror": True},
    "train.unlabelled": 1,
    "train.distractors": 5,
    "train.unlabelled_chance": 0.15,
    "eval.learner.unlabelled_variance": None,  # so that unlabelled clusters can win an image
    "val": {"shots": (1,), "queries": 5, "unlabelled": 0},
}


def schedule(steps: int) -> Piece:
    """Adam, with a rate that falls to zero at the last update."""
    rate = {"learning_rate": 4e-3, "schedule": "cosine", "decay_steps": steps, "warmup_steps": 20}
    return {"train.steps": steps, "optimizer": rate}


QUICK: Piece = {
    "train": {"ways": (20, 40), "shots": (1,), "queries": 2},
    "val": {"every": 100, "ways": (20,)},
    "eval": {"ways": (5, 20), "shots": (1, 5)},
}
LONG: Piece = {
    "train": {"ways": (60, 120), "shots": (1, 1, 1, 1, 2), "log_every": 100},
    "val": {"every": 1000, "ways": (20,), "episodes": 1500},
    "eval": {"ways": (5, 20), "shots": (1, 5), "queries": 15, "episodes": 1000},
}

_METHOD = (VARIADIC, any_way_paper.prototype_semantic(1))
PRESETS: Presets = {
    "": (*_METHOD, QUICK, schedule(300)),
    "omniglot": (*_METHOD, LONG, OMNIGLOT, schedule(16_000)),
}


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
