"""From settings to objects."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import flax.linen as nn

from anyway_jax import augmentations
from anyway_jax.encoders.features import Features
from anyway_jax.encoders.foreign import as_linen
from anyway_jax.episodes.pool import Pool
from anyway_jax.episodes.sampling import Augmenting
from anyway_jax.episodes.shape import EpisodeShape, ShapeError
from anyway_jax.episodes.sources import EpisodeSource, uniform_source
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.metric import metric_learner
from anyway_jax.runs.factories import find_factory, find_function
from anyway_jax.runs.settings import FeatureSteps, Settings, Train, Val
from anyway_jax.runs.typed import parameters_of
from anyway_jax.training.curriculum import Curriculum

T = TypeVar("T")


def build_encoder(settings: Settings) -> nn.Module:
    """The encoder, followed by the steps of `features.*` if any is set."""
    options = dict(settings.encoder)
    if "rngs" in parameters_of(find_factory("encoder", options["name"])):
        from flax import nnx  # Slow to import.

        options["rngs"] = nnx.Rngs(settings.seed)
    encoder = as_linen(_build("encoder", options, object))
    if settings.features == FeatureSteps(frozen_statistics=False):
        return encoder
    return Features(encoder, **dataclasses.asdict(settings.features))


def build_learner(settings: Settings, overrides: Mapping[str, Any] | None = None) -> Learner:
    """The learner, with `overrides` in place of some of its settings.

    A factory that has a parameter `schedule` is given the optimizer's learning rate by step. One
    that takes no encoder makes a head, which is put behind the encoder.
    """
    encoder, options = build_encoder(settings), {**settings.learner, **(overrides or {})}
    parameters = parameters_of(find_factory("learner", options["name"]))
    if "schedule" in parameters and "schedule" not in options:
        options["schedule"] = settings.optimizer.rate
        if options.get("cumulative") and settings.optimizer.schedule == "constant":
            options["schedule"] = None  # The memory would wait for ever for the rate to fall.
    if settings.step_rule:
        if "step_rule" not in parameters:
            raise InputError(f"step_rule.name is for maml, and {options['name']} takes none.")
        options["step_rule"] = _build("step_rule", settings.step_rule, object)
    first = next(iter(parameters.values()), None)
    if first is None or first.kind is first.KEYWORD_ONLY or first.name in options:
        return metric_learner(encoder, _build("learner", options, Learner))
    return _build("learner", options, Learner, encoder)


def build_head(settings: Settings) -> Learner:
    """The head that `eval.head` names."""
    return _build("eval.head", settings.eval_head, Learner)


def _build(section: str, settings: Mapping[str, Any], wanted: type[T], *parts: Any) -> T:
    options = dict(settings)
    factory = find_factory(section, name := options.pop("name"))
    try:
        inspect.signature(factory).bind(*parts, **options)
    except TypeError as error:
        raise InputError(
            f"{section}.name is {name}, which a config cannot call: {error}."
        ) from None
    if not isinstance(made := factory(*parts, **options), wanted):
        raise InputError(
            f"{name} must return an anyway_jax.{wanted.__name__}, not {type(made).__name__}."
        )
    return made


@contextlib.contextmanager
def naming_keys(section: str) -> Iterator[None]:
    """Tells the user which section of the config asked for an impossible episode."""
    try:
        yield
    except ShapeError as error:
        keys = [f"{section}.{key}" for key in error.keys]
        if "least_way" in error.keys:
            keys = ["source.least_way" if section == "source" else "eval.protocols"]
        elif section == "source":
            keys = ["the shapes of source.name"]
        elif "subclasses" in error.keys and section != "train":
            keys = (
                ["train.subclasses"] if section == "val" else [*keys, "eval.without_superclasses"]
            )
        raise InputError(f"{error} See {', '.join(keys)}.") from error


def build_curriculum(settings: Settings, pool: Pool) -> Curriculum:
    """The training episodes."""
    train = settings.train
    if train.mixup and settings.learner.get("cumulative"):
        raise InputError(
            "learner.cumulative has no effect under train.mixup, whose classes are all blends. "
            "Unset one of them."
        )
    stages = zip(train.stage_steps, train.stage_sizes, strict=True)
    return Curriculum(
        source=_source(settings, pool),
        meta_batch=train.meta_batch,
        augmenting=_augmenting(train, None),
        stages=tuple((steps, _augmenting(train, size)) for steps, size in stages),
    )


def _source(settings: Settings, pool: Pool) -> EpisodeSource:
    train = settings.train
    if settings.source:
        if train.batch or train.mixup:
            raise InputError("train.batch and train.mixup do not go with source.name. Unset one.")
        wants_pool = "pool" in parameters_of(find_factory("source", settings.source["name"]))
        return _build(
            "source", settings.source | ({"pool": pool} if wants_pool else {}), EpisodeSource
        )
    ways, shots = ((1,), (1,)) if train.batch else (train.ways, train.shots)
    shape = _shape(train, ways[0], shots[0], batch=train.batch or 0)
    return uniform_source(shape, ways, shots, train.unlabelled_chance)


def _augmenting(train: Train, size: int | None) -> Augmenting:
    """The changes to images, ending in images of that size."""
    parts = []
    if train.resized_crop is not None:
        parts.append(augmentations.resized_crop(train.resized_crop, size))
    elif size:
        parts.append(augmentations.resize(size))
    if train.jitter:
        parts.append(augmentations.colour_jitter(train.jitter))
    if train.augment:
        parts.append(find_function("train.augment", train.augment))
    changes = {name: getattr(train, name) for name in ("mixup", "crop", "flip", "warp", "mirror")}
    return Augmenting(**changes, augment=augmentations.chain(*parts) if parts else None)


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
    names = ("queries", "unlabelled", "distractors", "subclasses", "balanced", "imbalance")
    return EpisodeShape(
        way=way, shot=shot, **{name: getattr(section, name) for name in names} | changes
    )
