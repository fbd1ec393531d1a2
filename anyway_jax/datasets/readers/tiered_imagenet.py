"""tiered-ImageNet (Ren et al. 2018), whose splits share no category."""

import collections
import functools
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.datasets.preprocessing import Picture, Recipe
from anyway_jax.datasets.readers.imagenet_classes import tiered_categories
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
    by_class,
    count_images,
    count_note,
)
from anyway_jax.datasets.tree import Member, named, open_member

_IMAGES = {"train": 448_695, "val": 124_261, "test": 206_209}


def _select(request: Request) -> Selection:
    members = scan_for_split(request).members
    categories = tiered_categories(request.split)
    if labels := _named(members, f"{request.split}_labels.pkl"):
        return _from_arrays(request, labels, members, len(categories))
    if stored := [
        m
        for m in members
        if m.folder[-2:-1] == (f"{request.split}_data",) and m.host.endswith(".hdf5")
    ]:
        # Torchmeta keeps the pickles' class names, which are words and not WordNet ids.
        found = by_class(stored, lambda member: member.folder[-1])
        notes = unused_lists(request, members)
        groups = [Group(name, found[name]) for name in sorted(found)]
        _require_class_count(request, Path(stored[0].host).name, groups, len(categories))
    else:
        found, notes = find_images(request, members, categories)
        groups = [Group(name, found[name], category) for name, category in categories.items()]
    notes += count_note(request, count_images(groups), _IMAGES[request.split])
    return Selection(groups, notes=notes)


def _named(members: list[Member], name: str) -> Member | None:
    """learn2learn's copies on Zenodo have a prefix."""
    return named(members, name, f"tiered-imagenet-{name}")


def _require_class_count(request: Request, file: str, groups: Sized, classes: int) -> None:
    if len(groups) != classes:
        raise request.refusal(f"{file} has {len(groups)} classes instead of {classes}")


def _from_arrays(
    request: Request, labels: Member, members: list[Member], classes: int
) -> Selection:
    groups = _read_labels(labels)
    _require_class_count(request, labels.name, groups, classes)
    npz, pngs = f"{request.split}_images.npz", f"{request.split}_images_png.pkl"
    # The array comes first because it can be streamed, while a pickle must be loaded whole.
    if images := _named(members, npz):
        fetch = functools.partial(_stream_npz, images)
    elif images := _named(members, pngs):
        fetch = functools.partial(_unpickle_pngs, images)
    else:
        raise request.refusal(f"it has neither {npz} nor {pngs}")
    count = count_images(groups)
    notes = count_note(request, count, _IMAGES[request.split]) + unused_lists(request, members)
    return Selection(groups, functools.partial(fetch, count), notes)


def _read_labels(member: Member) -> list[Group[int]]:
    content = load_pickle(member)
    with expecting(member, "the labels of tiered-ImageNet"):
        if "label_specific" not in content:  # MetaOptNet's copy has numbers alone.
            rows = rows_by_label(content["labels"])
            return [Group(str(label), rows[label]) for label in rows]
        names = _by_id(content["label_specific_str"])
        uses = collections.Counter(names.values())  # ImageNet has two classes called "crane".
        # The files of Ren et al. may have a category's id without a name for it.
        categories, general = _by_id(content["label_general_str"]), content["label_general"]
        return [
            Group(
                names[label] + (f" ({label})" if uses[names[label]] > 1 else ""),
                rows,
                categories.get(int(general[rows[0]]), f"category {general[rows[0]]}"),
            )
            for label, rows in rows_by_label(content["label_specific"]).items()
        ]


def _by_id(names: Any) -> dict[int, str]:
    """Copies hold names in a list, or in a dictionary by their ids."""
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(number): text(name) for number, name in pairs}


def _require_count(images: int, labels: int) -> None:
    if images != labels:
        raise ValueError(f"it has {images} images for {labels} labels")


def _unpickle_pngs(
    member: Member, count: int, rows: Sequence[int]
) -> Iterator[tuple[int, Picture]]:
    pngs = load_pickle(member)
    with expecting(member, "a list of PNG files"):
        _require_count(len(pngs), count)
        for index, row in enumerate(rows):
            yield index, Picture(f"{row} of {member}", memoryview(pngs[row]).tobytes())


def _stream_npz(member: Member, count: int, rows: Sequence[int]) -> Iterator[tuple[int, Picture]]:
    index_of = {row: index for index, row in enumerate(rows)}
    with expecting(member, "an array called images"):
        try:
            for row, pixels in enumerate(_npz_rows(member, count)):
                if row in index_of:
                    # OpenCV wrote this array, so its channels are blue, green, red.
                    yield index_of[row], Picture(f"{row} of {member}", pixels[..., ::-1])
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(error) from error


def _npz_rows(member: Member, count: int) -> Iterator[np.ndarray]:
    with open_member(member) as file, zipfile.ZipFile(file) as npz, npz.open("images.npy") as npy:
        first = np.lib.format.read_magic(npy) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(npy)
        rgb_rows(np.empty((0, *shape[1:]), dtype))
        _require_count(shape[0], count)
        if fortran:
            raise ValueError("it is in Fortran order")
        for _ in range(count):
            yield np.frombuffer(npy.read(math.prod(shape[1:])), np.uint8).reshape(shape[1:])


TIERED_IMAGENET = Reader(
    select=_select,
    recipe=Recipe(size=84, channels=3),
    how_to_get="Get a copy under ImageNet's terms: class folders (ImageNet's own train folder "
    "serves), or the *_labels.pkl files with *_images_png.pkl or *_images.npz.",
)
