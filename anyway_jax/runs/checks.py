"""What a run checks and warns of before its first update."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import jax

from anyway_jax import parallel
from anyway_jax.episodes.pool import Pool
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner, Spec, Variables, layout_of
from anyway_jax.progress import notice
from anyway_jax.runs import building, run_folder
from anyway_jax.runs.config import Flat, settings_from
from anyway_jax.runs.factories import OBJECT
from anyway_jax.runs.settings import Settings
from anyway_jax.runs.warm_start import matching
from anyway_jax.training import named_arrays
from anyway_jax.training.curriculum import Curriculum


def opaque_parts(config: Flat, workdir: object, optimizer: object) -> str:
    """Names the objects that the config does not tell from others of their kind."""
    opaque = " and the ".join(k for k in ("learner", "optimizer") if config[f"{k}.name"] == OBJECT)
    if config["optimizer.name"] == OBJECT and optimizer is None:
        raise InputError("This config's optimizer was an object. Pass it again, as optimizer=.")
    if opaque and workdir is None:
        raise InputError(
            f"Name a workdir. The default one follows from the config, which cannot describe the "
            f"{opaque}, so another run might be resumed by mistake."
        )
    return opaque


def require_suitable_examples(
    settings: Settings, curriculum: Curriculum, learner: Learner, pool: Pool, spec: Spec
) -> None:
    """Stages, sources and augmentations may change the examples' size, if no variable's follows."""
    resized = {kind.augmenting: kind for kind in curriculum.kinds if kind.augmenting.augment}
    kinds = curriculum.kinds if settings.source else resized.values()
    for shape in {curriculum.example_shape(kind, pool) for kind in kinds} - {spec.input_shape}:
        both = spec, dataclasses.replace(spec, input_shape=shape)
        if len({tuple(jax.tree.leaves(layout_of(learner, one))) for one in both}) > 1:
            raise InputError(
                f"Training would see examples of the shape {shape}, but the model's variables fit "
                f"only {spec.input_shape}. With train.stage_sizes, set features.pool=mean or "
                "windows. A source or an augmentation of your own should keep the data's shape."
            )


@contextlib.contextmanager
def blaming_pretraining() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the pre-training (see the keys pretrain.*): {error}") from error


def require_pretrainable(config: Flat, variables: Variables, spec: Spec, pool: Pool) -> None:
    """Finds what would otherwise fail only after the hours that it takes."""
    with blaming_pretraining():
        settings = settings_from(config)
        building.build_curriculum(settings, pool)
        layout = layout_of(building.build_learner(settings), spec)
    matching(named_arrays.flatten(layout), named_arrays.flatten(variables), "The pre-training")


def require_start_on_same_network(config: Flat) -> None:
    """What a run has learned on one network's features means nothing behind another."""
    if not config["train.init_from"] or config["encoder.name"] != "pretrained":
        return
    folder = Path(config["train.init_from"]).expanduser()
    if not (folder / run_folder.CONFIG).is_file():
        return
    network = run_folder.read_stored(folder).fingerprints.get(run_folder.FEATURES_OF)
    if network not in (None, PureWindowsPath(config["encoder.source"]).name):
        raise InputError(
            f"{folder} was trained on features of {network}. Name that as encoder.source."
        )


def require_agreement(config: Flat, fingerprints: dict[str, str]) -> None:
    """Hosts that differ would train on other episodes, or wait for each other for ever."""
    shared = {key: value for key, value in config.items() if not key.endswith(".dir")}
    for what, content in (("config", shared | run_folder.identity(config)), ("data", fingerprints)):
        if not parallel.all_agree(json.dumps(content, sort_keys=True)):
            raise InputError(f"The processes of this job do not all have the same {what}.")


def warn_of_idle_updates(settings: Settings) -> None:
    end = settings.optimizer.decay_steps
    if settings.optimizer.schedule in ("cosine", "linear") and end and settings.train.steps > end:
        notice(
            f"Warning: optimizer.decay_steps makes the learning rate zero from update {end} on. "
            "To train for longer, start a new run without that key."
        )


def warn_of_idle_memory(settings: Settings) -> None:
    optimizer = settings.optimizer
    waits = settings.learner.get("cumulative_gamma") != "printed"
    if settings.learner.get("cumulative") and waits and optimizer.schedule == "steps":
        first = min(optimizer.decay_at or (optimizer.decay_every or 0,))
        if first >= settings.train.steps:
            notice(
                "Warning: learner.cumulative has no effect until the learning rate first falls, at "
                f"update {first}, and this run ends at {settings.train.steps}."
            )
