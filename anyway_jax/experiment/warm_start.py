"""`train.init_from`: starting a run from another run's weights."""

import dataclasses

from anyway_jax.errors import InputError
from anyway_jax.experiment import run_folder
from anyway_jax.experiment.loading import find_run
from anyway_jax.experiment.weights import read_weights
from anyway_jax.progress import notice
from anyway_jax.training import named_arrays
from anyway_jax.training.state import TrainState


def warm_started(state: TrainState, run: str) -> TrainState:
    """Takes every array whose path and shape match. The encoder must match whole.

    The rest, such as a head for another way, keeps its fresh values.
    """
    weights = read_weights(find_run(run) / run_folder.WEIGHTS)
    stored = weights.arrays
    fresh = named_arrays.flatten(state.variables)
    taken = {
        name: stored[name]
        for name, x in fresh.items()
        if name in stored and stored[name].shape == x.shape
    }
    left = sorted(fresh.keys() - taken.keys())
    missing = [name for name in left if name.startswith("params/encoder/")]
    if missing or not taken:
        raise InputError(
            f"train.init_from: {run} has no {(missing or left)[0]} of the right shape. "
            "Both runs need the same encoder and number of colours."
        )
    anew = f", with new {', '.join(left)}" if left else ""
    notice(f"Starting from step {weights.step} of {run}{anew}.")
    variables = named_arrays.unflatten({**fresh, **taken}, state.variables, run)
    return dataclasses.replace(state, variables=variables)
