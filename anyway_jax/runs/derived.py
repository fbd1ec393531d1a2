"""The defaults that follow from other keys. A config holds None for each, or a rule's setting."""

from collections.abc import Mapping
from typing import Any

from anyway_jax.runs.factories import mixed_names

_PHOTOS_OF_ANY_SIZE = ("folder", "cars", "cars_by_make", "cub", "tfds")
_SMALL_BATCH = 32


def with_derived(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config with those defaults worked out."""
    rules = {
        "optimizer.decay_steps": max(config["train.steps"], 1),
        "data.image_size": _image_size(config),
        "features.frozen_statistics": _keeps_statistics(config),
    }
    unset = {key: value for key, value in rules.items() if config[key] is None}
    return {**config, **unset, **_gentle_rate(config)}


def is_fine_tuning(config: Mapping[str, Any]) -> bool:
    """Whether the run trains an encoder that has been trained before."""
    earlier = config["train.init_from"] or "pretrain.train.steps" in config
    return bool(earlier) or _tunes_published_weights(config)


def _tunes_published_weights(config: Mapping[str, Any]) -> bool:
    return config["encoder.name"] == "pretrained" and not config["encoder.frozen"]


def _image_size(config: Mapping[str, Any]) -> int | None:
    """Photos are read at the size of a published network. A mixture follows its first data set."""
    first = mixed_names(config["data.name"])[0].partition(":")[0]
    follows = config["encoder.name"] == "pretrained" and first in _PHOTOS_OF_ANY_SIZE
    return config["encoder.image_size"] if follows else None


def _keeps_statistics(config: Mapping[str, Any]) -> bool:
    """Whether the encoder's batch statistics are better than those of so small a support.

    Another run's may be of other data. An inner loop needs the batch's own, to bound its steps.
    """
    if not is_fine_tuning(config) or config["train.init_from"]:
        return False
    if config["train.batch"] or "learner.inner_steps" in config:
        return False
    ways, shots = (min(config[f"train.{key}"], default=1) for key in ("ways", "shots"))
    return ways * shots * max(config["train.subclasses"], 1) < _SMALL_BATCH


def _gentle_rate(config: Mapping[str, Any]) -> dict[str, Any]:
    """Published weights become a part with a rate of its own, unless the config names one."""
    most, parts = config["optimizer.pretrained_rate"], config["optimizer.parts"]
    is_share = config["learner.name"] == "reptile"  # Its rate is a share of the inner loop's steps.
    if most is None or "encoder" in parts or is_share or not _tunes_published_weights(config):
        return {}
    rate = min(most, config["optimizer.learning_rate"])
    return {
        "optimizer.parts": (*parts, "encoder"),
        "optimizer.part_rates": (*config["optimizer.part_rates"], rate),
    }
