"""Brings what earlier releases stored into today's form, so that other code knows only one.

Each function takes plain data, as its file holds it. docs/formats.md lists the formats.
"""

from collections.abc import Mapping
from typing import Any

Flat = dict[str, Any]

CHANGED_DEFAULTS = (
    *(f"learner.{key}" for key in ("transductive", "head_start", "centre", "threshold", "alpha")),
    *(f"learner.{key}" for key in ("variance", "unlabelled_variance", "epsilon", "components")),
    *(
        "learner.distractor_variance",
        "encoder.preprocessor",
        "data.image_size",
        "features.frozen_statistics",
    ),
    *("optimizer.decay_steps", "optimizer.pretrained_rate"),
)
"""The keys whose default, in the library or in a preset, was another under configs of format 1."""

_UNSTATED: dict[tuple[str, str], Flat] = {
    ("learner.name", "laplacian_shot"): {"learner.centre": False},
    ("encoder.name", "pretrained"): {"encoder.preprocessor": False},
    ("eval.head.name", "laplacian_shot"): {"eval.head.centre": False},
    ("eval.head.name", "soft_kmeans"): {"eval.head.variance": 1.0},
    ("eval.head.name", "bande"): {
        "eval.head.alpha": 0.1,
        "eval.head.variance": 5.0,
        "eval.head.unlabelled_variance": 5.0,
        "eval.head.epsilon": 1e-3,
        "eval.head.components": "fixed",
    },
}


def unstated(stored: Mapping[str, Any]) -> Flat:
    """What a config of format 1 meant by leaving out a key, where that is not today's default."""
    meant: Flat = {"features.frozen_statistics": False}
    for (key, name), values in _UNSTATED.items():
        meant |= values if stored.get(key) == name else {}
    if stored.get("encoder.name") == "pretrained" and stored.get("encoder.frozen") is False:
        stages = ["", *["pretrain."] * ("pretrain.optimizer.name" in stored)]
        meant |= {f"{stage}optimizer.pretrained_rate": None for stage in stages}
    return meant


def config(stored: Mapping[str, Any], version: int) -> Flat:
    """A run's flat config, with the values that it ran with."""
    if version > 1:
        return dict(stored)
    upgraded = unstated(stored) | dict(stored)
    if stored.get("encoder.name") == "pretrained" and stored.get("data.image_size") is None:
        first = str(stored.get("data.name")).partition("+")[0].partition(":")[0]
        if first in ("folder", "cars", "cars_by_make", "cub", "tfds"):
            upgraded["data.image_size"] = 84
    return upgraded


def weights(metadata: Mapping[str, str]) -> dict[str, str]:
    """The metadata of a weights file. Where it does not know its images, the run's config does."""
    return {"inverted": "null", "pixels": "null", **metadata}


def checkpoint(notes: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's notes. Format 1 has no checksum, and has its arrays in the run's own types."""
    return {"layout": {}, "sha256": None, **notes}
