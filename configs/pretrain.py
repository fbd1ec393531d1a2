"""Pre-training: an encoder learns the training classes from plain batches, without episodes.

    python -m anyway_jax.main --config=configs/pretrain.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/pretrain.py:mini_imagenet

It is validated and tested on few-shot episodes, by the nearest class mean. Other configs name it in
`pretrain`, and fine-tune from it. It runs on a CPU. docs/pretraining.md explains the settings.
"""

from ml_collections import ConfigDict

from anyway_jax.configs._pieces import OMNIGLOT, cosine_schedule
from anyway_jax.runs.presets import Piece, Presets, Recipe

PRETRAIN: Piece = {
    "learner.name": "pretraining",
    "encoder.initializer": "xavier",
    "features.pool": "mean",
    "train": {"batch": 32, "meta_batch": 4},  # A batch for each of up to four cores.
    "optimizer": {"name": "sgd", "momentum": 0.9, "weight_decay": 5e-4},
    "val": {"ways": (5,), "shots": (1, 5), "queries": 15},
    "eval": {"shots": (1, 5), "queries": 15},
}
ENCODER: Piece = {"encoder": {"initializer": "xavier", "channels": 32, "growth": 2}}
"""32, 64, 128 and 256 filters: the operations of the papers' Conv4, and 3.4 times its weights."""

ON_PHOTOS: Piece = {
    **ENCODER,
    "train": {"resized_crop": 0.35, "flip": True, "jitter": 0.2, "log_every": 100},
    "val.episodes": 500,
    "eval.episodes": 2000,
}


def stages(by_size: dict[int, int], full_size: int, *, rate: float = 0.15) -> Recipe:
    """So many updates at each smaller image size, then so many at the data's own."""
    steps = sum(by_size.values()) + full_size
    sizes = {"stage_sizes": tuple(by_size), "stage_steps": tuple(by_size.values())}
    return cosine_schedule(steps, rate, 50), {"train": sizes, "val.every": steps // 4}


def on_photos(data: str, by_size: dict[int, int], full_size: int) -> Recipe:
    """A data set of photographs, in those stages."""
    return PRETRAIN, ON_PHOTOS, {"data.name": data}, *stages(by_size, full_size)


PRESETS = Presets(
    recipes={
        "": (PRETRAIN, cosine_schedule(150, 0.1), {"val": {"every": 150, "shots": (1,)}}),
        "omniglot": (PRETRAIN, OMNIGLOT, {"train.warp": 0.1}, *stages({}, 6000)),
        "mini_imagenet": on_photos("mini_imagenet", {32: 2400, 48: 4800, 64: 1600}, 800),
        "cars": on_photos("cars", {48: 1500, 64: 700}, 200),
        "cifar_fs": on_photos("cifar_fs", {}, 24_000),
    }
)

# What other configs take from here, to fine-tune such an encoder.

FEATURES: Piece = {"pool": "windows", "unit_cells": True, "centre": True, "whiten": 4.0}
FEATURES |= {"frozen_statistics": True}


def fine_tuning(pretraining: str) -> Piece:
    """Episodes of photographs, from one of the presets above and with its statistics."""
    return {
        **ENCODER,
        "pretrain": f"pretrain:{pretraining}",
        "features": FEATURES,
        "train": {"resized_crop": 0.7, "flip": True, "meta_batch": 2},
        "eval": {"ways": (3, 5, 10), "shots": (1, 5), "queries": 15, "episodes": 2000},
    }


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
