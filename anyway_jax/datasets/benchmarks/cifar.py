"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), and the few-shot splits of CIFAR-100.

They are read from the binary or Python archives, or from class folders. In both data sets a label
is the place of the class's name in the alphabet.
"""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyway_jax.datasets.benchmarks.copies import (
    by_class,
    compared,
    named,
    refusal,
    require_class_count,
    require_classes,
)
from anyway_jax.datasets.benchmarks.pickles import expecting, load_pickle, rgb_rows, rows_by_label
from anyway_jax.datasets.pictures import Picture, Recipe
from anyway_jax.datasets.selection import (
    Fetch,
    Group,
    Reader,
    Remote,
    Request,
    Selection,
    count_images,
    divide,
    fetch_members,
    pooled,
)
from anyway_jax.datasets.splitting import SPLITS, splits_among
from anyway_jax.datasets.tree import Member, read_member

_TEN_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"
_BY_SUPERCLASS = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}

# Bertinetto et al. 2019 hold out classes.
_CIFAR_FS = {
    "val": """
        beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle
        otter sea shark television tractor
    """,
    "test": """
        baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail
        sweet_pepper table telephone wardrobe whale woman worm
    """,
}

# Oreshkin et al. 2018 hold out super-classes.
_FC100 = {
    "val": "large_carnivores large_omnivores_and_herbivores non-insect_invertebrates small_mammals",
    "test": "aquatic_mammals insects medium_mammals people",
}

SUPERCLASSES = {name: parent for parent, names in _BY_SUPERCLASS.items() for name in names.split()}
CLASSES_10 = tuple(_TEN_NAMES.split())
CLASSES_100 = tuple(sorted(SUPERCLASSES))


def cifar_fs_split(name: str) -> str:
    """The split of CIFAR-FS that has this class."""
    return _split_with(name, _CIFAR_FS)


def fc100_split(name: str) -> str:
    """The split of FC100 that has this class."""
    return _split_with(SUPERCLASSES[name], _FC100)


def _split_with(name: str, held_out: dict[str, str]) -> str:
    return next((split for split, names in held_out.items() if name in names.split()), "train")


_SIDE = 32
_CLASS_SIZE_100 = 600
_IMAGES = 60_000

Parts = dict[str, list[Group[Any]]]


class _Edition(NamedTuple):
    """The classes, the files of each official part, and how those files store labels."""

    classes: tuple[str, ...]
    batches: dict[str, list[str]]
    label_bytes: int
    label_key: str


_TEN = _Edition(
    CLASSES_10,
    {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]},
    label_bytes=1,
    label_key="labels",
)
_HUNDRED = _Edition(
    CLASSES_100,
    {"train": ["train"], "test": ["test"]},
    label_bytes=2,
    label_key="fine_labels",
)


def _select_whole(edition: _Edition, request: Request) -> Selection:
    members = request.tree.scan().members
    parts, fetch = _read(edition, request, members)
    everything = pooled(parts)
    parts = everything if request.split_by == "class" else parts
    for part in parts.values():
        require_classes(request, {group.name for group in part}, edition.classes)
    groups = divide(request, parts, lambda image: image.name)
    count = count_images(everything["train"])
    return compared(request, members, groups, _IMAGES, fetch, count=count)


def _select_few_shot(split_of: Callable[[str], str], request: Request) -> Selection:
    members = request.tree.scan().members
    names = [name for name in _HUNDRED.classes if split_of(name) == request.split]
    fetch: Fetch
    if pickled := named(members, f"{request.name}_{request.split}.pickle"):
        groups, fetch = _from_pickle(pickled), enumerate
        require_class_count(request, pickled, groups, len(names))
    else:
        parts, fetch = _read(_HUNDRED, request, members)
        found = {group.name: group for group in pooled(parts)["train"]}
        require_classes(request, found, names)
        groups = [found[name] for name in names]
    return compared(request, members, groups, _CLASS_SIZE_100 * len(names), fetch)


def _from_pickle(member: Member) -> list[Group[Any]]:
    """MetaOptNet's file of one split, which numbers its classes and does not name them."""
    content = load_pickle(member)
    with expecting(member, "images and their labels"):
        images = rgb_rows(content["data"])
        return [
            Group(str(label), [Picture(f"{row} of {member}", images[row]) for row in rows])
            for label, rows in rows_by_label(content["labels"]).items()
        ]


def _read(edition: _Edition, request: Request, members: list[Member]) -> tuple[Parts, Fetch]:
    files = {
        batch: named(members, f"{batch}.bin") or named(members, batch)
        for batches in edition.batches.values()
        for batch in batches
    }
    present = {batch: member for batch, member in files.items() if member is not None}
    if not present:
        return _from_folders(edition, request, members), fetch_members
    if missing := [batch for batch in files if batch not in present]:
        raise refusal(request, f"it lacks {', '.join(missing)}")
    parts = {
        part: _from_batches(edition, [present[batch] for batch in batches])
        for part, batches in edition.batches.items()
    }
    return parts, enumerate


def _group(name: str, items: Sequence[Any], edition: _Edition) -> Group[Any]:
    return Group(name, items, SUPERCLASSES[name] if edition is _HUNDRED else None)


def _from_folders(edition: _Edition, request: Request, members: list[Member]) -> Parts:
    # The last folder is not asked, since "train" is also a class of CIFAR-100.
    known = splits_among({name for member in members for name in member.folder[:-1]})
    by_part = collections.defaultdict(list)
    for member in members:
        if member.folder and member.folder[-1] in edition.classes:
            splits = filter(None, map(known.get, reversed(member.folder[:-1])))
            by_part[next(splits, "train")].append(member)
    if not by_part:
        raise refusal(request, "it has neither the official batch files nor the class folders")
    classes = {
        part: by_class(by_part[part], lambda member: member.folder[-1])
        for part in SPLITS
        if part in by_part
    }
    return {
        part: [_group(name, items, edition) for name, items in found.items()]
        for part, found in classes.items()
    }


def _from_batches(edition: _Edition, batches: list[Member]) -> list[Group[Picture]]:
    classes = collections.defaultdict(list)
    for member in batches:
        with expecting(member, "a batch of CIFAR"):
            for name, picture in _read_batch(edition, member):
                classes[name].append(picture)
    return [_group(name, items, edition) for name, items in classes.items()]


def _read_batch(edition: _Edition, member: Member) -> Iterator[tuple[str, Picture]]:
    if member.name.endswith(".bin"):
        flat = np.frombuffer(read_member(member), np.uint8)
        records = flat.reshape(-1, edition.label_bytes + 3 * _SIDE * _SIDE)
        labels, planes = records[:, edition.label_bytes - 1], records[:, edition.label_bytes :]
    else:
        content = load_pickle(member)
        labels, planes = content[edition.label_key], content["data"]
    images = planes.reshape(len(labels), 3, _SIDE, _SIDE).transpose(0, 2, 3, 1)
    batch = member.name.removesuffix(".bin")
    for label, rows in rows_by_label(labels).items():
        for row in rows:
            yield edition.classes[label], Picture(f"{row} of {batch}", images[row])


_RECIPE = Recipe(size=_SIDE, channels=3)
_SITE = "https://www.cs.toronto.edu/~kriz"

CIFAR10 = Reader(
    select=functools.partial(_select_whole, _TEN),
    recipe=_RECIPE,
    splits_by=("class", "image"),
    remotes=(
        Remote(
            name="cifar-10-binary.tar.gz",
            url=f"{_SITE}/cifar-10-binary.tar.gz",
            sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
    ),
)
CIFAR100 = Reader(
    select=functools.partial(_select_whole, _HUNDRED),
    recipe=_RECIPE,
    splits_by=("class", "image"),
    remotes=(
        Remote(
            name="cifar-100-binary.tar.gz",
            url=f"{_SITE}/cifar-100-binary.tar.gz",
            sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
    ),
)
CIFAR_FS = Reader(
    select=functools.partial(_select_few_shot, cifar_fs_split),
    recipe=_RECIPE,
    made_from="cifar100",
)
FC100 = Reader(
    select=functools.partial(_select_few_shot, fc100_split),
    recipe=_RECIPE,
    made_from="cifar100",
)
