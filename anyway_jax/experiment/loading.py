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
from anyway_jax.experiment import run_folder, shipped
from anyway_jax.experiment.building import build_learner
from anyway_jax.experiment.config import ConfigLike, complete, make_config, settings_from
from anyway_jax.experiment.settings import Settings
from anyway_jax.experiment.weights import Weights, read_weights
from anyway_jax.learners.learner import Learner, Spec, Variables
from anyway_jax.training import named_arrays

Run = str | os.PathLike[str]
"""A run folder, or the name of a model that ships with the package."""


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
    """The learner and best variables of a run folder, or of a shipped model ("bande-omniglot").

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
    folder = shipped.folder_of(run) or Path(run).expanduser()
    if not folder.is_dir():
        raise InputError(
            f"There is no run folder {folder}. Give the folder that training printed, "
            f"or a shipped model: {', '.join(shipped.names())}."
        )
    if not (folder / run_folder.CONFIG).exists():
        raise InputError(f"{folder} is not a run folder: it has no {run_folder.CONFIG}.")
    if not (folder / run_folder.WEIGHTS).exists():
        raise InputError(f"{folder} has no weights yet. They appear with its first checkpoint.")
    return folder


def build_tested_learner(settings: Settings, spec: Spec) -> Learner:
    """The learner under `eval.learner`, refusing a change that the trained values would undo."""
    tested = build_learner(settings, settings.eval_learner)
    if not settings.eval_learner:
        return tested
    trained = build_learner(settings)
    shapes = named_arrays.flatten(_layout(trained, spec))
    stand_ins = {name: np.broadcast_to(0, like.shape) for name, like in shapes.items()}
    named_arrays.unflatten(stand_ins, _layout(tested, spec), "With eval.learner, the trained model")
    before, after = (jax.jit(functools.partial(_scalars, one, spec))() for one in (trained, tested))
    for name, value in after.items():
        if value != before[name]:
            raise InputError(
                f"eval.learner changes only the initial value of {name}, which training has "
                "replaced. Turn its learning off in eval.learner too, or train again."
            )
    return tested


def _model(config: dict[str, Any], weights: Weights, source: object) -> Model:
    learner = build_tested_learner(settings_from(config), weights.spec)
    return assemble(learner, config, weights, source)


def assemble(learner: Learner, config: ConfigLike, weights: Weights, source: object) -> Model:
    """A learner with those of the weights that it has a place for."""
    variables = named_arrays.unflatten(weights.arrays, _layout(learner, weights.spec), source)
    return Model(
        learner=learner,
        variables=jax.device_put(variables),
        spec=weights.spec,
        config=make_config(config),
        step=weights.step,
        digest=weights.digest,
    )


def _layout(learner: Learner, spec: Spec) -> Variables:
    return jax.eval_shape(lambda: learner.init(jax.random.key(0), spec))


def _scalars(learner: Learner, spec: Spec) -> dict[str, Any]:
    variables = named_arrays.flatten(learner.init(jax.random.key(0), spec))
    return {name: value for name, value in variables.items() if not value.ndim}
