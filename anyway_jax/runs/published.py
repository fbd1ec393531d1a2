"""Published networks: standing in for a run, and as weights that a run refers to.

A run stores the network's revision among its fingerprints. Its weights file and its checkpoints
leave out the frozen arrays, which the learner's `init` gives again.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.encoders.pretrained.files import WEIGHTS, is_known, locate
from anyway_jax.methods.learner import Variables
from anyway_jax.runs import run_folder
from anyway_jax.runs.config import ConfigLike, Flat, complete
from anyway_jax.runs.factories import OBJECT
from anyway_jax.runs.settings import has_any_size, side_of_network
from anyway_jax.storage import visible
from anyway_jax.training import named_arrays

_UNTRAINED = {
    "encoder.name": "pretrained",
    "learner.name": "lda",
    "data.name": OBJECT,
    "train.steps": 0,
    "eval": {"shots": (1, 5), "queries": 15, "fit_to_data": True},
}


def is_network(run: str | os.PathLike[str]) -> bool:
    """Whether the name is a published network's. A folder of the user's comes first."""
    folder = Path(run).expanduser()
    if visible(folder).is_dir():
        return (folder / WEIGHTS).exists()
    return isinstance(run, str) and is_known(run)  # A mistyped path is never sent to the hub.


def untrained_config(source: str | os.PathLike[str], overrides: ConfigLike) -> Flat:
    """That of a run without updates, which has the network and `lda_head`."""
    config = complete(_UNTRAINED, {"encoder.source": source}, overrides)
    if has_any_size(config["eval.data.name"] or OBJECT) and not config["data.image_size"]:
        config["data.image_size"] = side_of_network(config)
    return config


def pinned(config: Flat) -> Flat:
    """The config as a run stores it: with its network's size, and a folder's absolute path."""
    if config["encoder.name"] != "pretrained":
        return config
    source = locate(config["encoder.source"], config["encoder.revision"]).source
    return config | {"encoder.source": source, "encoder.image_size": side_of_network(config)}


def fingerprint(config: Flat) -> dict[str, str]:
    """What pins the weights of the config's published network, if it has one."""
    if config["encoder.name"] != "pretrained":
        return {}
    return {
        run_folder.PUBLISHED: locate(config["encoder.source"], config["encoder.revision"]).revision
    }


def frozen_arrays(variables: Variables) -> dict[str, Any]:
    """The published arrays that no training changes, by their paths."""
    state = named_arrays.flatten({"state": variables["state"]})
    return {
        name: array for name, array in state.items() if name.startswith("state/encoder/frozen/")
    }


def without(arrays: Mapping[str, Any], frozen: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that are not among those. One that came from another run may differ, and stays."""
    return {k: v for k, v in arrays.items() if k not in frozen or not np.array_equal(v, frozen[k])}
