"""mini-ImageNet and tiered-ImageNet, from image files or from the pickles that circulate.

mini-ImageNet (Vinyals et al. 2016) is in the split of Ravi and Larochelle 2017. The splits of
tiered-ImageNet (Ren et al. 2018) share no category. Image files may lie in class folders, or side
by side with or without lists.
"""

import collections
import dataclasses
import functools
import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.datasets.benchmarks.copies import (
    by_class,
    compared,
    files_of_split,
    named,
    refusal,
    require_class_count,
    require_classes,
)
from anyway_jax.datasets.benchmarks.imagenet_classes import mini_classes, tiered_categories
from anyway_jax.datasets.benchmarks.pickles import (
    expecting,
    load_pickle,
    rgb_rows,
    rows_by_label,
    text,
)
from anyway_jax.datasets.folders.sheets import decode
from anyway_jax.datasets.folders.table import names_image, parse_table
from anyway_jax.datasets.names import some
from anyway_jax.datasets.pictures import Picture, Recipe
from anyway_jax.datasets.selection import (
    Fetch,
    Group,
    Reader,
    Request,
    Selection,
    count_images,
    divide,
)
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tree import Member, open_member, read_member
from anyway_jax.errors import InputError

_MINI_CLASS_SIZE = 600
_TIERED_IMAGES = {"train": 448_695, "val": 124_261, "test": 206_209}

_WORDNET_ID = re.compile(r"n\d{8}")
_FILE = re.compile(r"n\d{8}[\d_]|\.(?:jpe?g|png)\b", re.IGNORECASE)

# Those of Ren et al., and of Gidaris and Komodakis. The latter's "train_phase_val" and
# "train_phase_test" hold further images of the training classes, which are not in the benchmark.
_MINI_PICKLE = re.compile(
    r"(?:mini-imagenet-cache-|miniimagenet_category_split_)"
    r"(train|val|test)(?:idation|_phase_train)?\.(?:pkl|pickle)"
)


def _select_mini(request: Request) -> Selection:
    """A split by image divides the 64 training classes, and leaves the others unseen."""
    if request.split_by == "class":
        return _published_mini(request)
    whole = _published_mini(dataclasses.replace(request, split="train"))
    groups = divide(request, {"train": whole.groups}, lambda one: str(getattr(one, "name", one)))
    return dataclasses.replace(whole, groups=groups)


def _published_mini(request: Request) -> Selection:
    members = files_of_split(request)
    names = mini_classes(request.split)
    pickles = {match[1]: m for m in members if (match := _MINI_PICKLE.fullmatch(m.name.lower()))}
    published = _MINI_CLASS_SIZE * len(names)
    if not pickles:
        found, used = _find_images(request, members, set(names))
        groups = [Group(name, found[name]) for name in names]
        return compared(request, members, groups, published, used=used)
    # The classes inside decide, since the script of Ren et al. swaps val and test.
    for split in sorted(pickles, key=lambda split: (split != request.split, split == "train")):
        images, rows = _read_mini_pickle(pickles[split])
        if rows.keys() & names:
            break
    require_classes(request, rows, names)
    fetch = functools.partial(_fetch_rows, images, pickles[split])
    return compared(request, members, [Group(name, rows[name]) for name in names], published, fetch)


def _read_mini_pickle(member: Member) -> tuple[np.ndarray, dict[str, list[int]]]:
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


def _fetch_rows(
    images: np.ndarray, member: Member, rows: Sequence[int]
) -> Iterator[tuple[int, Picture]]:
    for index, row in enumerate(rows):
        yield index, Picture(f"{row} of {member}", images[row])


MINI_IMAGENET = Reader(
    select=_select_mini,
    recipe=Recipe(size=84, channels=3),
    splits_by=("image", "class"),
    how_to_get="Get a copy under ImageNet's terms: class folders, images with train.csv, "
    "val.csv and test.csv, or the mini-imagenet-cache-*.pkl files.",
)


def _select_tiered(request: Request) -> Selection:
    members, split = files_of_split(request), request.split
    categories, published = tiered_categories(split), _TIERED_IMAGES[split]
    groups: list[Group[Any]]
    if labels := _tiered_file(members, f"{split}_labels.pkl"):
        groups = _read_labels(labels)
        require_class_count(request, labels.name, groups, len(categories))
        fetch = _fetch_arrays(request, members, count_images(groups))
        return compared(request, members, groups, published, fetch)
    stored = [
        member
        for member in members
        if member.folder[-2:-1] == (f"{split}_data",) and member.host.endswith(".hdf5")
    ]
    if stored:
        # Torchmeta keeps the pickles' class names, which are words and not WordNet ids.
        found = by_class(stored, lambda member: member.folder[-1])
        require_class_count(request, Path(stored[0].host).name, found, len(categories))
        groups = [Group(name, found[name]) for name in sorted(found)]
        return compared(request, members, groups, published)
    found, used = _find_images(request, members, categories)
    groups = [Group(name, found[name], category) for name, category in categories.items()]
    return compared(request, members, groups, published, used=used)


def _tiered_file(members: list[Member], name: str) -> Member | None:
    """learn2learn's copies on Zenodo have a prefix."""
    return named(members, name, f"tiered-imagenet-{name}")


def _fetch_arrays(request: Request, members: list[Member], count: int) -> Fetch:
    npz, pngs = f"{request.split}_images.npz", f"{request.split}_images_png.pkl"
    # The array comes first because it can be streamed, while a pickle must be loaded whole.
    if images := _tiered_file(members, npz):
        return functools.partial(_stream_npz, images, count)
    if images := _tiered_file(members, pngs):
        return functools.partial(_unpickle_pngs, images, count)
    raise refusal(request, f"it has neither {npz} nor {pngs}")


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
    select=_select_tiered,
    recipe=Recipe(size=84, channels=3),
    how_to_get="Get a copy under ImageNet's terms: class folders (ImageNet's own train folder "
    "serves), or the *_labels.pkl files with *_images_png.pkl or *_images.npz.",
)


def _file_key(name: str) -> str:
    """What identifies a listed file: copies differ in folders, endings and case."""
    return re.split(r"[/\\]", name)[-1].partition(".")[0].lower()


def _read_image_list(member: Member) -> dict[str, str]:
    """Each listed file's key, with its class. It is empty for a list of classes alone."""
    content = read_member(member)
    text = decode(content, str(member))[0].lower()
    if not _FILE.search(text):
        if _WORDNET_ID.search(text):
            return {}
        raise InputError(f"{member} lists no images and no classes. Replace it, or remove it.")
    labels: dict[str, str] = {}
    for row in parse_table(content, str(member), is_file=_is_file).rows:
        # A list may number its classes, and give the WordNet id in another column.
        cells = (cell.lower() for cell in (row.label, *row.cells.values()))
        wnid = next(filter(_WORDNET_ID.fullmatch, cells), None)
        if wnid is None:
            raise InputError(
                f"Line {row.line} of {member} should hold one file name and one class, "
                "such as n0153282900000005.jpg,n01532829."
            )
        if labels.setdefault(_file_key(row.path), wnid) != wnid:
            raise InputError(f"Line {row.line} of {member} gives {row.path} a second class.")
    return labels


def _is_file(cell: str) -> bool:
    return names_image(cell) or _FILE.match(_file_key(cell)) is not None


def _find_images(
    request: Request, members: list[Member], classes: Collection[str]
) -> tuple[dict[str, list[Member]], list[Member]]:
    """The images of each of `classes`, wherever they lie, and the lists that were followed."""
    labels: dict[str, str] = {}
    agreeing = []
    for member in members:
        stem, _, ending = member.name.lower().rpartition(".")
        if ending == "csv" and (split := split_named(stem)):
            listed = _read_image_list(member)
            ours = {key: wnid for key, wnid in listed.items() if wnid in classes}
            labels |= ours
            if len(ours) == (len(listed) if split == request.split else 0):
                agreeing.append(member)
    by_lists = _listed(request, members, labels)
    found = by_lists or by_class(members, _class_of)
    require_classes(request, found, classes)
    return found, agreeing if by_lists else []


def _listed(
    request: Request, members: list[Member], labels: dict[str, str]
) -> dict[str, list[Member]]:
    """Empty if the lists name none of the files, as when they lie beside renamed copies."""
    if not labels:
        return {}
    files = {_file_key(member.name): member for member in reversed(members) if member.is_image}
    missing = labels.keys() - files.keys()
    if 0 < len(missing) < len(labels):
        raise refusal(request, f"its lists name images that it lacks ({some(missing)})")
    present = (files[key] for key in labels.keys() - missing)
    return by_class(present, lambda member: labels[_file_key(member.name)])


def _class_of(member: Member) -> str | None:
    """The folder's WordNet id, or else the one with which ImageNet's file names begin."""
    for name in (*member.folder[-1:], member.name):
        if match := _WORDNET_ID.match(name):
            return match[0]
    return None
