"""What the presets for photographs share: the encoder, its pre-training and its features."""

from anyway_jax.configs._pieces import Piece

ENCODER: Piece = {"encoder": {"initializer": "xavier", "channels": 32, "growth": 2}}
"""32, 64, 128 and 256 filters: the operations of the papers' Conv4, and 3.4 times its weights."""

FEATURES: Piece = {"pool": "windows", "unit_cells": True, "centre": True, "whiten": 4.0}
FEATURES |= {"frozen_statistics": True}

TEST: Piece = {"eval": {"ways": (3, 5, 10), "shots": (1, 5), "queries": 15, "episodes": 2000}}


def fine_tuning(pretraining: str) -> Piece:
    """Episodes at a low rate, from a preset of configs/pretrain.py and with its statistics."""
    return {
        **ENCODER,
        "pretrain": f"pretrain:{pretraining}",
        "features": FEATURES,
        "train": {"resized_crop": 0.7, "flip": True, "meta_batch": 2},
    }
