"""From settings to objects."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn

from anyway_jax import datasets
from anyway_jax.datasets.image_set import ImageSet, joined
from anyway_jax.encoders.features import Features
from anyway_jax.episodes import augmentations
from anyway_jax.episodes.shape import EpisodeShape, ShapeError
from anyway_jax.errors import InputError
from anyway_jax.experiment.factories import find_factory, find_function
from anyway_jax.experiment.settings import Data, FeatureSteps, Settings, Train, Val
from anyway_jax.learners.learner import Learner
from anyway_jax.training.curriculum import Curriculum


def build_encoder(settings: Settings) -> nn.Module:
    """The encoder, followed by the steps of `features.*` if any is set."""
    options = dict(settings.encoder)
    encoder = find_factory("encoder", options.pop("name"))(**options)
    if settings.features == FeatureSteps():
        return encoder
    return Features(encoder, **dataclasses.asdict(settings.features))


def build_learner(settings: Settings, overrides: Mapping[str, Any] | None = None) -> Learner:
    """The learner, with `overrides` in place of some of its settings.

    A factory that has a parameter `schedule` is given the optimizer's learning rate by step.
    """
    encoder, options = build_encoder(settings), {**settings.learner, **(overrides or {})}
    name = options.pop("name")
    factory = find_factory("learner", name)
    if "schedule" in inspect.signature(factory).parameters and "schedule" not in options:
        options["schedule"] = settings.optimizer.rate
        if options.get("cumulative") and settings.optimizer.schedule == "constant":
            options["schedule"] = None  # The memory would wait for ever for the rate to fall.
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
        keys = [f"{section}.{key}" for key in error.keys]
        if "subclasses" in error.keys and section != "train":
            keys = (
                ["train.subclasses"] if section == "val" else [*keys, "eval.without_superclasses"]
            )
        raise InputError(f"{error} See {', '.join(keys)}.") from error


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
    if train.mixup and settings.learner.get("cumulative"):
        raise InputError(
            "learner.cumulative has no effect under train.mixup, whose classes are all blends. "
            "Unset one of them."
        )
    changes = {name: getattr(train, name) for name in ("mixup", "crop", "flip", "warp", "mirror")}
    changes |= {"augment": _augmentation(train, None), "batch": train.batch or 0}
    ways, shots = ((1,), (1,)) if train.batch else (train.ways, train.shots)
    stages = zip(train.stage_steps, train.stage_sizes, strict=True)
    return Curriculum(
        shape=_shape(train, ways[0], shots[0], **changes),
        ways=ways,
        shots=shots,
        stages=tuple((steps, _augmentation(train, size)) for steps, size in stages),
        meta_batch=train.meta_batch,
        unlabelled_chance=train.unlabelled_chance,
    )


def _augmentation(train: Train, size: int | None) -> augmentations.Augmentation | None:
    """The changes that follow shifts, flips and warps, ending in images of that size."""
    parts = []
    if train.resized_crop is not None:
        parts.append(augmentations.resized_crop(train.resized_crop, size))
    elif size:
        parts.append(augmentations.resize(size))
    if train.jitter:
        parts.append(augmentations.colour_jitter(train.jitter))
    if train.augment:
        parts.append(find_function("train.augment", train.augment))
    return augmentations.chain(*parts) if parts else None


def resolved_validation(settings: Settings) -> Val:
    """`val.*`, with what is unset taken from training: every way, the fewest and the most shots."""
    train, val = settings.train, settings.val
    unlabelled = train.unlabelled if val.unlabelled is None else val.unlabelled
    distractors = val.distractors
    if distractors is None:
        distractors = train.distractors if unlabelled else 0
    return dataclasses.replace(
        val,
        ways=tuple(dict.fromkeys(val.ways or train.ways)),
        shots=tuple(dict.fromkeys(val.shots or (min(train.shots), max(train.shots)))),
        queries=val.queries or train.queries,
        unlabelled=unlabelled,
        distractors=distractors,
    )


def validation_shapes(settings: Settings) -> list[EpisodeShape]:
    """The validation episodes, which are never augmented."""
    val = resolved_validation(settings)
    sizes = {name: getattr(val, name) for name in ("queries", "unlabelled", "distractors")}
    return [
        _shape(settings.train, way, shot, **sizes)
        for way in val.ways or ()
        for shot in val.shots or ()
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
