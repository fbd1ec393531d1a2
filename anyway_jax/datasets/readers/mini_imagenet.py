"""mini-ImageNet (Vinyals et al. 2016), in the split of Ravi and Larochelle 2017."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from anyway_jax.datasets.preprocessing import Picture, Recipe
from anyway_jax.datasets.readers.dividing import divide
from anyway_jax.datasets.readers.imagenet_classes import mini_classes
from anyway_jax.datasets.readers.imagenet_files import find_images
from anyway_jax.datasets.readers.pickles import (
    expecting,
    load_pickle,
    rgb_rows,
    rows_by_label,
    text,
)
from anyway_jax.datasets.readers.reader import Reader, scan_for_split, unused_lists
from anyway_jax.datasets.selection import (
    Group,
    Request,
    Selection,
    count_images,
    count_note,
    require_classes,
)
from anyway_jax.datasets.tree import Member

_CLASS_SIZE = 600

# Those of Ren et al., and of Gidaris and Komodakis. The latter's "train_phase_val" and
# "train_phase_test" hold further images of the training classes, which are not in the benchmark.
_PICKLE = re.compile(
    r"(?:mini-imagenet-cache-|miniimagenet_category_split_)"
    r"(train|val|test)(?:idation|_phase_train)?\.(?:pkl|pickle)"
)


def _select(request: Request) -> Selection:
    """A split by image divides the 64 training classes, and leaves the others unseen."""
    if request.split_by == "class":
        return _published(request)
    whole = _published(dataclasses.replace(request, split="train"))
    groups = divide(request, {"train": whole.groups}, lambda one: str(getattr(one, "name", one)))
    return dataclasses.replace(whole, groups=groups)


def _published(request: Request) -> Selection:
    members = scan_for_split(request).members
    names = mini_classes(request.split)
    pickles = {match[1]: m for m in members if (match := _PICKLE.fullmatch(m.name.lower()))}
    if pickles:
        return _from_pickles(request, pickles, names, unused_lists(request, members))
    found, notes = find_images(request, members, set(names))
    groups = [Group(name, found[name]) for name in names]
    notes += count_note(request, count_images(groups), _CLASS_SIZE * len(names))
    return Selection(groups, notes=notes)


def _from_pickles(
    request: Request, pickles: dict[str, Member], names: list[str], notes: list[str]
) -> Selection:
    """Goes by the classes inside, since the script of Ren et al. swaps val and test."""
    rows: dict[str, list[int]] = {}
    for split in sorted(pickles, key=lambda split: (split != request.split, split == "train")):
        images, rows = _read_pickle(pickles[split])
        if rows.keys() & names:
            break
    require_classes(request, rows, names)
    groups = [Group(name, rows[name]) for name in names]
    notes += count_note(request, count_images(groups), _CLASS_SIZE * len(names))
    return Selection(groups, _fetch_from(images, pickles[split]), notes)


def _read_pickle(member: Member) -> tuple[np.ndarray, dict[str, list[int]]]:
    content = load_pickle(member)
    with expecting(member, "the images and classes of mini-ImageNet"):
        if "class_dict" in content:
            images = rgb_rows(content["image_data"])
            rows = {name: list(map(int, rows)) for name, rows in content["class_dict"].items()}
        else:
            images = rgb_rows(content["data"])
            names = {label: text(name) for name, label in content["catname2label"].items()}
            rows = {names[label]: rows for label, rows in rows_by_label(content["labels"]).items()}
        if any(min(indices) < 0 or max(indices) >= len(images) for indices in rows.values()):
            raise IndexError("it labels more images than it has")
    return images, rows


def _fetch_from(
    images: np.ndarray, member: Member
) -> Callable[[Sequence[int]], Iterator[tuple[int, Picture]]]:
    def fetch(rows: Sequence[int]) -> Iterator[tuple[int, Picture]]:
        for index, row in enumerate(rows):
            yield index, Picture(f"{row} of {member}", images[row])

    return fetch


MINI_IMAGENET = Reader(
    select=_select,
    recipe=Recipe(size=84, channels=3),
    splits_by=("image", "class"),
    how_to_get="Get a copy under ImageNet's terms: class folders, images with train.csv, "
    "val.csv and test.csv, or the mini-imagenet-cache-*.pkl files.",
)
