"""From `data.*` to pools: a data set, a loader of the user's, a mixture, or pools as objects."""

import dataclasses
import inspect
import os
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import jax
import numpy as np

from anyway_jax import datasets
from anyway_jax.datasets.arrays import ARRAYS, encoder_in, image_set
from anyway_jax.datasets.image_set import ImageSet, joined, with_classes, without_small_classes
from anyway_jax.datasets.loading import inverts, recipe_of
from anyway_jax.datasets.splitting import SPLITS
from anyway_jax.episodes.pool import Pool, pool_of
from anyway_jax.errors import InputError
from anyway_jax.runs.factories import OBJECT, find_function, is_code, mixed_names, short
from anyway_jax.runs.settings import Data, Settings
from anyway_jax.storage import checksum

Pools = Mapping[str, Pool]
"""A pool for each of "train", "val" and "test"."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Split:
    """A pool on the host, with what results say about it."""

    dataset: str
    name: str
    fingerprint: str
    class_names: tuple[str, ...]
    superclass_names: tuple[str, ...]
    pool: Pool
    grouping: str = ""


def load_split(
    data: Data,
    split: str,
    given: Pools | None = None,
    input_shape: tuple[int, ...] | None = None,
    *,
    labelled_fraction: float = 1.0,
    without_superclasses: Collection[str] = (),
    kept: np.ndarray | None = None,
) -> Split:
    """One split, in the data set's own size and colours, or in those that a model expects.

    `kept` picks some of the classes that it has without that argument.
    """
    if data.name == OBJECT:
        if labelled_fraction != 1 or without_superclasses or data.min_images:
            raise InputError(
                "train.labelled_fraction, eval.without_superclasses and data.min_images do not "
                "change a pool that is passed in. Use make_pool(..., labelled_fraction=), and "
                "leave rows out of it."
            )
        found = _of_pool(given, split)
    else:
        images = images_of(data, split, input_shape)
        images = images if kept is None else with_classes(images, kept)
        pool = pool_of(
            images, labelled_fraction=labelled_fraction, without_superclasses=without_superclasses
        )
        found = Split(
            dataset=images.name,
            name=split,
            fingerprint=images.fingerprint,
            class_names=images.class_names,
            superclass_names=tuple(
                name for name in images.superclass_names if name not in without_superclasses
            ),
            pool=pool,
            grouping=images.grouping,
        )
    _require_shape(f"the {split} split of {found.dataset}", found.pool.examples, input_shape)
    return found


def load_splits(settings: Settings, given: Pools | None = None) -> dict[str, Split]:
    """A run's three splits, all in the shape of the training examples."""
    fraction = settings.train.labelled_fraction
    train = load_split(settings.data, "train", given, labelled_fraction=fraction)
    shape = train.pool.examples.shape[1:]
    held_out = {one: load_split(settings.data, one, given, shape) for one in ("val", "test")}
    if settings.train.subclasses:  # Only then do super-classes from a table decide the run.
        grouping = train.grouping + held_out["val"].grouping
        train = dataclasses.replace(train, fingerprint=train.fingerprint + grouping)
    return {"train": train, **held_out}


def evaluation_data(settings: Settings) -> Data:
    """The data to test on. Another data set does not inherit the training set's folder."""
    data, chosen = settings.data, settings.eval_data
    data = dataclasses.replace(data, min_images=chosen.min_images or data.min_images)
    if chosen.name in (None, data.name):
        return dataclasses.replace(data, dir=chosen.dir or data.dir)
    split_by = "image" if "many_shot" in settings.eval.protocols else "class"
    own = next((one.dir for one in members(data) if one.name == chosen.name), None)
    return dataclasses.replace(data, name=chosen.name, dir=chosen.dir or own, split_by=split_by)


def members(data: Data) -> list[Data]:
    """The data sets that a mixture names, each with its folder; else the one data set."""
    names = mixed_names(data.name)
    if len(names) == 1:
        return [data]
    folders = data.dir.split(os.pathsep) if data.dir else [""] * len(names)
    own = [name in ("folder", ARRAYS) or is_code(name) for name in names]
    if len(folders) == 1 == sum(own):
        folders = [folders[0] * needs for needs in own]
    if len(folders) != len(names):
        raise InputError(
            f"{short(data.name)} mixes {len(names)} data sets, so data.dir must list as many "
            f"places, with {os.pathsep!r} between them. An empty one means the usual place."
        )
    pairs = zip(names, folders, strict=True)
    return [dataclasses.replace(data, name=name, dir=folder or None) for name, folder in pairs]


def embedded_by(data: Data) -> str:
    """For features from `anyway-jax embed`, their encoder's name without any folders."""
    return PureWindowsPath(
        encoder_in(Path(data.dir)) if data.name == ARRAYS and data.dir else ""
    ).name


def require_same_features(trained_on: str, settings: Settings) -> None:
    """Refuses a test on another encoder's features, which may well have the same width."""
    for data in members(evaluation_data(settings)):
        if trained_on and (other := embedded_by(data)) not in ("", trained_on):
            raise InputError(
                f"{data.dir} holds features of {other}, but this run takes those of {trained_on}. "
                f"Embed the test data with --encoder={trained_on}."
            )


def is_inverted(data: Data) -> bool:
    """Whether all its images are loaded with black and white changed round."""
    return all(map(inverts, mixed_names(data.name)))


def has_recipe(data: Data) -> bool:
    """Whether all its examples are pictures that the library prepares."""
    return all(map(recipe_of, mixed_names(data.name)))


def holds_pixels(pool: Pool) -> bool:
    """Whether the examples are grey or colour images, as bytes or as floats from 0 to 1."""
    images = pool.examples
    if images.ndim != 4 or images.shape[-1] not in (1, 3):
        return False
    return bool(images.dtype == np.uint8 or 0 <= images.min() <= images.max() <= 1)


def images_of(data: Data, split: str, input_shape: tuple[int, ...] | None = None) -> ImageSet:
    """One split, with its small classes left out if `data.min_images` asks for that."""
    images = _images(data, split, input_shape)
    return without_small_classes(images, data.min_images) if data.min_images else images


def _images(data: Data, split: str, input_shape: tuple[int, ...] | None) -> ImageSet:
    if split == "all":
        if data.split_by == "image":
            raise InputError("eval.split=all joins the classes of a split by class, not by image.")
        return joined([_images(data, part, input_shape) for part in SPLITS], split="all")
    if len(parts := members(data)) > 1:
        first = _images(parts[0], split, input_shape)
        rest = [_images(part, split, first.images.shape[1:]) for part in parts[1:]]
        for other in rest:
            _require_shape(other.name, other.images, first.images.shape[1:])
        if len({one.images.dtype for one in (first, *rest)}) > 1:
            raise InputError(f"{short(data.name)} mixes uint8 pixels with floats. Convert one.")
        return joined([first, *rest], mixture=short(data.name))
    if is_code(data.name):
        if data.image_size and not input_shape:
            raise InputError("data.image_size does not change what a loader returns. Unset it.")
        return _from_loader(data, split)
    size, channels = data.image_size, None
    if input_shape:
        resizes = data.name != ARRAYS and len(input_shape) == 3
        size, channels = (input_shape[0], input_shape[-1]) if resizes else (None, None)
    return datasets.load_split(
        data.name,
        split,
        directory=data.dir,
        image_size=size,
        channels=channels,
        split_by=data.split_by,
        split_seed=data.split_seed,
    )


def _from_loader(data: Data, split: str) -> ImageSet:
    loader, name = find_function("data.name", data.name), short(data.name)
    options = {"directory": data.dir} if data.dir else {}
    try:
        inspect.signature(loader).bind(split, **options)
    except TypeError as error:
        raise InputError(
            f"{name} must take the split's name, and if data.dir is set, `directory`: {error}."
        ) from None
    found = loader(split, **options)
    if isinstance(found, ImageSet):
        return dataclasses.replace(found, name=name, split=split)
    if not isinstance(found, tuple | list) or len(found) not in (2, 3):
        raise InputError(f"{name} must return (examples, labels), not {type(found).__name__}.")
    return image_set(name, split, *found)


def _of_pool(given: Pools | None, split: str) -> Split:
    if given is None:
        raise InputError(
            "This run's data was not named in its config. Pass it as data={'test': pool, ...}, "
            "or name a data set, as in eval.data.name=omniglot."
        )
    if not isinstance(given, Mapping) or not isinstance(given.get(split), Pool):
        raise InputError(f"data must be a dictionary with a pool from make_pool under {split!r}.")
    pool = jax.device_get(given[split])
    index: Any = pool.index
    content = {name: getattr(index, name) for name in ("rows", "sizes", "labelled", "members")}
    summary = dataclasses.replace(index.summary, source=f"data[{split!r}]")
    return Split(
        dataset=OBJECT,
        name=split,
        fingerprint=checksum({"examples": pool.examples, **content})[:16],
        class_names=tuple(map(str, range(len(index.sizes)))),
        superclass_names=tuple(map(str, range(len(index.group_sizes)))),
        pool=Pool(examples=pool.examples, index=dataclasses.replace(index, summary=summary)),
    )


def _require_shape(source: str, examples: Any, wanted: tuple[int, ...] | None) -> None:
    if wanted and examples.shape[1:] != tuple(wanted):
        raise InputError(
            f"The examples in {source} have the shape {examples.shape[1:]}, "
            f"but the model takes {tuple(wanted)}."
        )
