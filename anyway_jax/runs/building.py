"""From settings to objects: the learner, and episodes that the data and the device can hold."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import flax.linen as nn
import jax
import numpy as np

from anyway_jax import augmentations, compiling
from anyway_jax.encoders.features import Features
from anyway_jax.encoders.foreign import as_linen
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.sampling import Augmenting
from anyway_jax.episodes.shape import EpisodeShape, ShapeError, most_ways
from anyway_jax.episodes.sources import EpisodeSource, uniform_source
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner, Spec, layout_of
from anyway_jax.methods.metric import metric_learner
from anyway_jax.progress import notice
from anyway_jax.runs.factories import find_factory, find_function, parameters_of
from anyway_jax.runs.settings import Eval, FeatureSteps, Settings, Train, Val
from anyway_jax.training.curriculum import Curriculum

T = TypeVar("T")
Section = TypeVar("Section", Train, Val, Eval)
_COPIES = 5  # The variables, their gradients, two moments of the optimizer, and the best so far.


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


def require_room(learner: Learner, spec: Spec, shapes: Sequence[EpisodeShape], crop: int) -> None:
    """Refuses variables, or an episode's padded images, that cannot fit in a device's memory.

    This is a floor. Each compiled program is checked too, but compiling these would take for ever.
    """
    weights = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(layout_of(learner, spec)))
    compiling.require_bytes(
        4 * _COPIES * weights,
        f"Training a model of {weights:,} weights",
        "Lower its sizes in encoder.* or learner.*, or data.image_size.",
    )
    largest = max(shapes, key=lambda shape: shape.examples)
    *sides, colours = spec.input_shape
    compiling.require_bytes(
        4 * largest.examples * math.prod(side + 2 * crop for side in sides) * colours,
        f"Holding the images of one {largest} episode",
        "Lower train.queries, train.shots, train.ways, train.crop or data.image_size.",
    )


def fitted(name: str, section: Section, index: ClassIndex, subclasses: int = 0) -> Section:
    """The section, lowered to what the split holds, with a notice of each change.

    Distractors give way before ways do. Unlabelled images give way first, then queries down to
    half of a class, then shots. Nothing goes below 2 ways, 1 shot and 1 query: a split that cannot
    fill those is refused later, by name.
    """
    asked = vars(section)
    if asked.get("batch"):
        sizes = {"batch": min(asked["batch"], index.summary.labelled)}
    else:
        sizes = _fitted_images(asked, index)
        classes = most_ways(index, subclasses)
        sizes |= _fitted_classes(asked, classes, sizes["unlabelled"])
    changes = {key: value for key, value in sizes.items() if value != asked[key]}
    if changes:
        smallest, images = index.summary.fewest_examples[0]
        counts = " + ".join(map(str, index.summary.mixture or [len(index.sizes)]))
        listed = ", ".join(f"{name}.{k}={v} (not {asked[k]})" for k, v in changes.items())
        notice(
            f"{'Warning' if name == 'eval' else 'Note'}: {index.summary.source} has "
            f"{counts} classes, and {smallest!r} has {images} images. Using {listed}."
        )
    return dataclasses.replace(section, **changes)


def _fitted_images(asked: dict[str, Any], index: ClassIndex) -> dict[str, Any]:
    labelled = int(np.min(index.labelled))
    queries, shot = asked["queries"], max(asked["shots"])
    if shot + queries > labelled >= 2:
        queries = min(queries, max(labelled - shot, labelled // 2))
        shot = min(shot, labelled - queries)
    if index.summary.partly_labelled:
        spare = int(np.min(index.sizes - index.labelled))
    else:
        spare = max(labelled - shot - queries, 0)
    return {
        "shots": tuple(min(one, shot) for one in asked["shots"]),
        "queries": queries,
        "unlabelled": min(asked["unlabelled"], spare),
    }


def _fitted_classes(asked: dict[str, Any], classes: int, unlabelled: int) -> dict[str, Any]:
    ways = tuple(min(way, classes) for way in asked["ways"]) if classes >= 2 else asked["ways"]
    dropped = asked["unlabelled"] and not unlabelled
    spare = 0 if dropped else max(classes - max(ways), 0)
    return {"ways": ways, "distractors": min(asked["distractors"], spare)}
