"""Opening a trained run."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from anyway_jax.errors import InputError
from anyway_jax.experiment import run_folder
from anyway_jax.experiment.building import build_learner
from anyway_jax.experiment.config import ConfigLike, complete, make_config, settings_from
from anyway_jax.experiment.weights import Weights, read_weights
from anyway_jax.learners.learner import Learner, Spec, Variables
from anyway_jax.training import named_arrays

Run = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """A trained learner. It unpacks as `learner, variables = anyway_jax.load(run)`.

    Attributes:
        learner: The method, with the run's `eval.learner` settings applied.
        variables: The variables that validated best.
        spec: The shape of its inputs, and its number of training classes.
        config: The run's config.
        step: The update that the variables are from.
        digest: Tells these variables from any others.
    """

    learner: Learner
    variables: Variables
    spec: Spec
    config: ConfigDict
    step: int
    digest: str

    def __iter__(self) -> Iterator[Any]:
        return iter((self.learner, self.variables))


def load(run: Run, overrides: ConfigLike | None = None) -> Model:
    """The learner and best variables of a run folder.

    `overrides` changes config keys, as in `{"eval.learner.inner_steps": 10}`. A run whose learner
    or encoder is the user's own imports that file, so open only runs that you trust.
    """
    folder = find_run(run)
    config, _ = run_folder.read_config(folder)
    path = folder / run_folder.WEIGHTS
    return _model(complete(config, overrides or {}), read_weights(path), path)


def model_from(
    config: ConfigLike, arrays: Mapping[str, np.ndarray], spec: Spec, step: int = 0
) -> Model:
    """A model from a config and arrays by path, wherever those were kept."""
    return _model(complete(config), Weights(arrays=arrays, spec=spec, step=step), "The model")


def find_run(run: Run) -> Path:
    """The folder of a run that has weights."""
    folder = Path(run).expanduser()
    if not folder.is_dir():
        raise InputError(f"There is no run folder {folder}. Give the folder that training printed.")
    if not (folder / run_folder.CONFIG).exists():
        raise InputError(f"{folder} is not a run folder: it has no {run_folder.CONFIG}.")
    if not (folder / run_folder.WEIGHTS).exists():
        raise InputError(f"{folder} has no weights yet. They appear with its first checkpoint.")
    return folder


def _model(config: dict[str, Any], weights: Weights, source: object) -> Model:
    settings = settings_from(config)
    learner = build_learner(settings, settings.eval_learner)
    like = jax.eval_shape(functools.partial(_initial, learner, weights.spec))
    return Model(
        learner=learner,
        variables=jax.device_put(named_arrays.unflatten(weights.arrays, like, source)),
        spec=weights.spec,
        config=make_config(config),
        step=weights.step,
        digest=weights.digest,
    )


def _initial(learner: Learner, spec: Spec) -> Variables:
    return learner.init(jax.random.key(0), spec)
