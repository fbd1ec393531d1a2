"""From settings to objects."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from anyway_jax import datasets
from anyway_jax.datasets.image_set import ImageSet, joined
from anyway_jax.episodes.shape import EpisodeShape, ShapeError
from anyway_jax.errors import InputError
from anyway_jax.experiment.factories import find_factory
from anyway_jax.experiment.settings import Data, Settings
from anyway_jax.learners.learner import Learner
from anyway_jax.training.curriculum import Curriculum


def build_learner(settings: Settings, overrides: Mapping[str, Any] | None = None) -> Learner:
    """The learner, with `overrides` in place of some of its settings.

    A factory that has a parameter `schedule` is given the optimizer's learning rate by step.
    """
    encoder_options, options = dict(settings.encoder), {**settings.learner, **(overrides or {})}
    encoder = find_factory("encoder", encoder_options.pop("name"))(**encoder_options)
    name = options.pop("name")
    factory = find_factory("learner", name)
    if "schedule" in inspect.signature(factory).parameters and "schedule" not in options:
        options["schedule"] = settings.optimizer.rate
    learner = factory(encoder, **options)
    if not isinstance(learner, Learner):
        raise InputError(f"{name} must return an anyway_jax.Learner, not {type(learner).__name__}.")
    return learner


@contextlib.contextmanager
def naming_keys(section: str) -> Iterator[None]:
    """Tells the user which section of the config asked for an impossible episode."""
    try:
        yield
    except ShapeError as error:
        keys = f"{section}.ways, {section}.shots and {section}.queries"
        raise InputError(f"{error} The keys are {keys}.") from error


def load_images(data: Data, split: str, input_shape: tuple[int, ...] | None = None) -> ImageSet:
    """One split, in the data set's own size and colours, or in those that a model expects."""
    if split == "all":
        if data.split_by == "image":
            raise InputError("eval.split=all joins the classes of a split by class, not by image.")
        return joined([load_images(data, part, input_shape) for part in ("train", "val", "test")])
    return datasets.load_split(
        data.name,
        split,
        directory=data.dir,
        image_size=input_shape[0] if input_shape else data.image_size,
        channels=input_shape[-1] if input_shape else None,
        split_by=data.split_by,
        split_seed=data.split_seed,
    )


def evaluation_data(settings: Settings) -> Data:
    """The data set to test on. Another data set does not inherit the training set's folder."""
    data, chosen = settings.data, settings.eval_data
    if chosen.name in (None, data.name):
        return dataclasses.replace(data, dir=chosen.dir or data.dir)
    split_by = "image" if "many_shot" in settings.eval.protocols else "class"
    return dataclasses.replace(data, name=chosen.name, dir=chosen.dir, split_by=split_by)


def build_curriculum(settings: Settings) -> Curriculum:
    """The training episodes."""
    train = settings.train
    changes = {name: getattr(train, name) for name in ("mixup", "crop", "flip", "warp", "mirror")}
    shape = _shape(train, train.ways[0], train.shots[0], **changes)
    return Curriculum(
        shape=shape,
        ways=train.ways,
        shots=train.shots,
        meta_batch=train.meta_batch,
        unlabelled_chance=train.unlabelled_chance,
    )


def validation_shapes(settings: Settings) -> list[EpisodeShape]:
    """The training episodes without augmentation: every way, at the fewest and the most shots."""
    train, val = settings.train, settings.val
    unlabelled = train.unlabelled if val.unlabelled is None else val.unlabelled
    distractors = val.distractors
    if distractors is None:
        distractors = train.distractors if unlabelled else 0
    pile = {"unlabelled": unlabelled, "distractors": distractors}
    return [
        _shape(train, way, shot, queries=val.queries or train.queries, **pile)
        for way in dict.fromkeys(val.ways or train.ways)
        for shot in dict.fromkeys(val.shots or (min(train.shots), max(train.shots)))
    ]


def evaluation_shapes(settings: Settings) -> list[EpisodeShape]:
    """Every way with every shot."""
    test = settings.eval
    return [
        _shape(test, way, shot)
        for way in dict.fromkeys(test.ways)
        for shot in dict.fromkeys(test.shots)
    ]


def _shape(section: Any, way: int, shot: int, **changes: Any) -> EpisodeShape:
    names = ("queries", "unlabelled", "distractors", "subclasses", "balanced")
    return EpisodeShape(
        way=way, shot=shot, **{name: getattr(section, name) for name in names} | changes
    )
