"""Where a run starts: from another run's weights, and with its features measured."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from anyway_jax.datasets.names import some
from anyway_jax.encoders.calling import encode_each
from anyway_jax.encoders.features import Features
from anyway_jax.episodes.pool import Pool
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.runs import run_folder
from anyway_jax.runs.loading import find_run, load
from anyway_jax.runs.weights import read_weights
from anyway_jax.training import named_arrays
from anyway_jax.training.state import TrainState

_AT_ONCE = 16
_IMAGES, _VECTORS = (2048, 32), (65_536, 256)
"""How many examples are measured, in all and of one class."""
_HARMLESS = ("params/encoder/lora/", "params/encoder/metric_of_")
"""Parameters whose fresh values change no feature."""


def start_fingerprint(run: str | None) -> dict[str, str]:
    """Tells the weights in a run folder from others, if they are still there.

    A shipped model is known by its name, so that a run from one resumes after an upgrade.
    """
    if not run or not (path := Path(run).expanduser() / run_folder.WEIGHTS).exists():
        return {}
    return {run_folder.START: read_weights(path).digest}


def warm_started(state: TrainState, run: str) -> TrainState:
    """Takes the run's matching arrays. The rest, such as a head for another way, stays fresh."""
    weights = read_weights(find_run(run) / run_folder.WEIGHTS)
    fresh = named_arrays.flatten(state.variables)
    stored = named_arrays.flatten(load(run).variables) if weights.published else weights.arrays
    taken = matching(stored, fresh, f"train.init_from: {run}")
    left = sorted(fresh.keys() - taken.keys())
    anew = f", with new {some(left)}" if left else ""
    notice(f"Starting from step {weights.step} of {run}{anew}.")
    variables = named_arrays.unflatten({**fresh, **taken}, state.variables, run)
    return dataclasses.replace(state, variables=variables)


def matching(stored: Mapping[str, Any], fresh: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The stored arrays whose path and shape match. The encoder must match whole."""
    taken = {
        name: stored[name]
        for name, x in fresh.items()
        if name in stored and stored[name].shape == x.shape
    }
    left = sorted(fresh.keys() - taken.keys())
    missing = [name for name in left if name.startswith("params/encoder/")]
    missing = [name for name in missing if name in stored or not name.startswith(_HARMLESS)]
    spare = [name for name in stored if name.startswith("params/encoder/") and name not in fresh]
    if spare:
        raise InputError(
            f"{source} has {spare[0]}, for which this encoder has no place. "
            "Both runs need the same encoder."
        )
    if missing or not taken:
        raise InputError(
            f"{source} has no {(missing or left)[0]} of the right shape. "
            "Both runs need the same encoder and number of colours."
        )
    return taken


def with_measured_features(state: TrainState, encoder: Features, pool: Pool) -> TrainState:
    """Gives the features a centre and a whitening, unless those came with the weights.

    So even a run without updates, or with a frozen encoder, has them.
    """
    params, running = (state.variables[kind].get("encoder") for kind in ("params", "state"))
    if params is None or running is None:
        raise InputError(
            'features.centre and features.whiten need a learner whose "params" and "state" each '
            'keep the encoder\'s under "encoder".'
        )
    variables = jax.device_put((params, running))
    pooled = jax.jit(functools.partial(encode_each, encoder, method=Features.pooled))
    rows, labels = _sample(pool)
    batches = np.resize(rows, (-(-len(rows) // _AT_ONCE), _AT_ONCE))
    cells = np.concatenate([pooled(*variables, pool.examples[batch]) for batch in batches])
    running = encoder.measured(running, cells[: len(rows)], labels)
    kept = {**state.variables["state"], "encoder": running}
    return dataclasses.replace(state, variables={**state.variables, "state": kept})


def _sample(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a few labelled images from classes all over the pool, and their classes."""
    index = jax.tree.map(np.asarray, pool.index)
    most, per_class = _VECTORS if pool.examples.ndim == 2 else _IMAGES
    counts = np.minimum(index.labelled, per_class)
    classes = np.arange(0, len(counts), -(-counts.sum() // most))
    rows = [index.rows[index.starts[one] : index.starts[one] + counts[one]] for one in classes]
    return np.concatenate(rows), np.repeat(classes, counts[classes])
