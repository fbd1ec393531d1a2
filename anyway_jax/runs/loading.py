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

from anyway_jax import parallel, storage
from anyway_jax.encoders.pretrained.files import PUBLISHED
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner, Spec, Variables, layout_of
from anyway_jax.methods.metric import with_head
from anyway_jax.runs import inputs, published, results, run_folder, shipped
from anyway_jax.runs.building import build_head, build_learner
from anyway_jax.runs.config import (
    ConfigLike,
    Flat,
    as_config_dict,
    complete,
    settings_from,
    with_absolute_folders,
)
from anyway_jax.runs.data import has_recipe, is_inverted
from anyway_jax.runs.factories import OBJECT
from anyway_jax.runs.objects import with_objects
from anyway_jax.runs.settings import Settings, side_of_network
from anyway_jax.runs.weights import Weights, read_weights, write_weights
from anyway_jax.storage import visible
from anyway_jax.training import named_arrays

Run = str | os.PathLike[str]
"""A run folder, or the name of a shipped model or of a published network."""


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
        inverted: Whether it was trained on images with black and white changed round.
        pixels: Whether it is known to have been trained on images from 0 to 1.
    """

    learner: Learner
    variables: Variables
    spec: Spec
    config: ConfigDict
    step: int
    digest: str
    inverted: bool = False
    pixels: bool = False

    def __iter__(self) -> Iterator[Any]:
        return iter((self.learner, self.variables))

    def prepare(self, images: Any) -> np.ndarray:
        """Your images as the model was trained on them: their size, colours, range and ink.

        Args:
            images: A list of paths, PIL images or arrays, or one array of images. Floats may run
                from 0 to 1, from -1 to 1, or from 0 to 255.

        Examples:
            Black ink on white, at any size, becomes Omniglot's white on black:

            >>> from PIL import Image
            >>> from anyway_jax import load
            >>> blank_page = Image.new("RGB", (300, 200), "white")
            >>> images = load("bande-omniglot").prepare([blank_page])
            >>> images.shape, float(images.max())
            ((1, 28, 28, 1), 0.0)
        """
        require_images(self, "This model")
        if not self.pixels:
            raise InputError(
                "This model was trained on arrays whose range is not known to be that of pixels. "
                f"Prepare yours as those were, in the shape {self.spec.input_shape}."
            )
        return inputs.prepared(images, self.config.data.name, self.spec.input_shape, self.inverted)


def load(run: Run, overrides: ConfigLike | None = None, *, learner: Learner | None = None) -> Model:
    """The learner and best variables of a run folder, or of a shipped model.

    A run whose learner or encoder is the user's own imports that file, so open only runs that you
    trust.

    Args:
        run: The folder, or the shipped model's name. A published network, such as "dinov2-small",
            opens as a run without updates, whose head is `lda_head`.
        overrides: Changes to its config, as in `{"eval.learner.inner_steps": 10}`.
        learner: Takes the place of the config's. It is needed only if the run was made from a
            learner that a config cannot describe.

    Examples:
        >>> from anyway_jax import load
        >>> model = load("bande-omniglot")
        >>> model.spec.input_shape, model.config.learner.name
        ((28, 28, 1), 'bande')
        >>> learner, variables = model
    """
    return open_run(run, overrides or {}, learner)[0]


def open_run(run: Run, overrides: ConfigLike, learner: Learner | None) -> tuple[Model, Settings]:
    """`load`, with the model's settings."""
    if published.is_network(run):
        config, path = published.untrained_config(run, overrides), Path(run)
        settings, side = settings_from(config), side_of_network(config)
        spec, [revision] = Spec(input_shape=(side, side, 3)), published.fingerprint(config).values()
        arrays = named_arrays.flatten(_initial(learner or build_learner(settings), spec))
        weights = Weights(arrays=arrays, spec=spec, step=0, pixels=True, published=revision)
    else:
        folder = find_run(run)
        config = complete(with_objects(run_folder.read_config(folder)[0], learner), overrides)
        settings, path = settings_from(config), folder / run_folder.WEIGHTS
        weights = read_weights(path)
        known = {"inverted": is_inverted(settings.data), "pixels": has_recipe(settings.data)}
        unknown: Flat = {k: value for k, value in known.items() if getattr(weights, k) is None}
        weights = dataclasses.replace(weights, **unknown)
    tested = build_tested_learner(settings, weights.spec, learner)
    model = assemble(tested, config, weights, path)
    guarded = inputs.guarded(tested, settings, weights.spec.input_shape, model.pixels)
    return dataclasses.replace(model, learner=guarded), settings


def save(
    folder: str | os.PathLike[str],
    learner: Learner,
    variables: Variables,
    spec: Spec,
    *,
    config: ConfigLike | None = None,
) -> None:
    """Makes a run of the result of your own loop, for `load`, `evaluate` and `train.init_from`.

    It replaces an earlier `save` in that folder, but never a run that `train` made.

    Args:
        folder: The run folder.
        learner: A built-in method is stored in the config. Any other, or one with a `step_rule`,
            must be passed to `load` too.
        variables: Its trained variables.
        spec: What `learner.init` was given.
        config: What else the run should know, such as `data.name`, `train.steps` and `eval.*`.

    Examples:
        >>> import jax
        >>> from anyway_jax import MLP, Spec, load, protonet, save
        >>> learner, spec = protonet(MLP(hidden=()), temperature=1.0), Spec(input_shape=(2,))
        >>> save("runs/mine", learner, learner.init(jax.random.key(0), spec), spec)
        >>> config = load("runs/mine").config
        >>> config.encoder.name, config.learner.name, config.learner.temperature
        ('mlp', 'protonet', 1.0)
    """
    unknown = {"data.name": OBJECT, "optimizer.name": OBJECT, "train.steps": 0}
    flat = with_absolute_folders(with_objects(complete(unknown, config or {}), learner))
    inverted = is_inverted(settings_from(flat).data)
    spec = Spec(input_shape=tuple(map(int, spec.input_shape)), classes=int(spec.classes))
    arrays, layout = named_arrays.flatten(parallel.to_host(variables)), layout_of(learner, spec)
    if spare := arrays.keys() - named_arrays.flatten(layout).keys():
        raise InputError(f"The variables have {min(spare)}, which this learner has no place for.")
    named_arrays.unflatten(arrays, layout, "The dictionary of variables")
    if not parallel.is_leader():
        return
    folder = Path(folder).expanduser()
    with run_folder.locked(folder):
        if run_folder.has_work(folder) and run_folder.read_stored(folder).fingerprints.get("train"):
            raise InputError(f"{folder} holds a run that was trained there. Save somewhere else.")
        weights = Weights(arrays=arrays, spec=spec, step=flat["train.steps"], inverted=inverted)
        # Both are written before either is replaced, so that a full disk leaves the earlier save.
        with storage.replacing(folder / run_folder.WEIGHTS) as scratch:
            write_weights(scratch, weights)
            if (folder / run_folder.RESULTS).exists():
                results.write_call(folder / run_folder.RESULTS, [])
            run_folder.write_config(folder, run_folder.Stored(flat, {"train": ""}))


def model_from(
    config: ConfigLike, arrays: Mapping[str, np.ndarray], spec: Spec, step: int = 0
) -> Model:
    """A model from a config and arrays by path, wherever those were kept."""
    flat, weights = complete(config), Weights(arrays=arrays, spec=spec, step=step)
    return assemble(build_tested_learner(settings_from(flat), spec), flat, weights, "The model")


def find_run(run: Run) -> Path:
    """The folder of a run that has weights."""
    folder = shipped.folder_of(run) or Path(run).expanduser()
    if not visible(folder).is_dir():
        raise InputError(
            f"There is no run folder {folder}. Give a training's folder, "
            f"or a shipped model: {', '.join(shipped.names())}. The published networks are "
            f"{', '.join(PUBLISHED)}, and any from `anyway-jax download owner/name`."
        )
    if not visible(folder / run_folder.CONFIG).exists():
        raise InputError(f"{folder} is not a run folder: it has no {run_folder.CONFIG}.")
    if not (folder / run_folder.WEIGHTS).exists():
        raise InputError(f"{folder} has no weights yet. They appear with its first checkpoint.")
    return folder


def require_images(model: Model, name: str) -> None:
    """Refuses a model of vectors or signals."""
    shape = model.spec.input_shape
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise InputError(f"{name} takes examples of the shape {shape}, which are not images.")


def build_tested_learner(settings: Settings, spec: Spec, trained: Learner | None = None) -> Learner:
    """The learner under `eval.learner` and `eval.head`."""
    tested = (
        _changed(settings, spec) if settings.eval_learner else trained or build_learner(settings)
    )
    return with_head(tested, build_head(settings), spec) if settings.eval_head else tested


def _changed(settings: Settings, spec: Spec) -> Learner:
    """Refuses a change that the trained values would undo."""
    tested = build_learner(settings, settings.eval_learner)
    trained = build_learner(settings)
    shapes = named_arrays.flatten(layout_of(trained, spec))
    stand_ins = {name: np.broadcast_to(0, like.shape) for name, like in shapes.items()}
    named_arrays.unflatten(
        stand_ins, layout_of(tested, spec), "With eval.learner, the trained model"
    )
    before, after = (jax.jit(functools.partial(_scalars, one, spec))() for one in (trained, tested))
    for name, value in after.items():
        if value != before[name]:
            raise InputError(
                f"eval.learner changes only the initial value of {name}, which training has "
                "replaced. Turn its learning off in eval.learner too, or train again."
            )
    return tested


def assemble(learner: Learner, config: Flat, weights: Weights, source: object) -> Model:
    """A learner with those of the weights that it has a place for."""
    layout, arrays = layout_of(learner, weights.spec), dict(weights.arrays)
    if weights.published and published.frozen_arrays(layout).keys() - arrays.keys():
        arrays = published.frozen_arrays(_initial(learner, weights.spec)) | arrays
    variables = named_arrays.unflatten(arrays, layout, source)
    return Model(
        learner=learner,
        variables=jax.device_put(variables),
        spec=weights.spec,
        config=as_config_dict(config),
        step=weights.step,
        digest=weights.digest,
        inverted=bool(weights.inverted),
        pixels=bool(weights.pixels),
    )


def _initial(learner: Learner, spec: Spec) -> Variables:
    return jax.device_get(jax.jit(lambda: learner.init(jax.random.key(0), spec))())


def _scalars(learner: Learner, spec: Spec) -> dict[str, Any]:
    variables = named_arrays.flatten(learner.init(jax.random.key(0), spec))
    return {name: value for name, value in variables.items() if not value.ndim}
