"""Stanford Cars (Krause et al. 2013) as BOIL uses it: `cars_train` alone, cropped to the boxes."""

import collections
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from anyway_jax.datasets.names import natural_order, some
from anyway_jax.datasets.preprocessing import Box, Picture, Recipe
from anyway_jax.datasets.readers.car_classes import HELD_OUT
from anyway_jax.datasets.readers.reader import Reader, scan_for_split, unused_lists
from anyway_jax.datasets.selection import (
    Group,
    Request,
    Selection,
    by_class,
    count_images,
    count_note,
    fetch_members,
    require_classes,
)
from anyway_jax.datasets.splitting import interleaved_split, splits_among
from anyway_jax.datasets.tree import Member, named, read_member
from anyway_jax.errors import InputError

_ANNOTATIONS = {"cars_train": "cars_train_annos.mat", "car_ims": "cars_annos.mat"}
_TRAIN_CLASSES = 98
_IMAGES = {"train": 4108, "val": 2009, "test": 2027}


def _select(request: Request) -> Selection:
    members = scan_for_split(request).members
    # Kaggle's copy has cars_annos.mat beside cars_train, whose files it does not describe.
    folders = {member.folder[-1] for member in members if member.folder and member.is_image}
    present = [folder for folder in _ANNOTATIONS if folder in folders]
    described = [(f, file) for f in present if (file := named(members, _ANNOTATIONS[f]))]
    groups: Sequence[Group[Any]]
    if described:
        groups = _from_annotations(request, *described[0], members)
    elif present:
        lacking = _ANNOTATIONS[present[0]] + " from car_devkit.tgz" * (present[0] == "cars_train")
        raise request.refusal(f"it lacks the annotations of {present[0]}: {lacking}")
    else:
        groups = _from_folders(request, members)
    notes = count_note(request, count_images(groups), _IMAGES[request.split])
    return Selection(
        groups,
        _fetch_cropped if described else fetch_members,
        notes + unused_lists(request, members),
    )


def _key(name: str) -> str:
    """Folders spell "Ram C/V Cargo Van" in many ways."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _from_folders(request: Request, members: list[Member]) -> list[Group[Member]]:
    splits = splits_among({name for member in members for name in member.folder[-2:-1]})

    def in_train(member: Member) -> bool:
        return "train" in map(splits.get, member.folder[-2:-1])

    # A copy in the original division has every class under both train and test.
    trained = {member.folder[-1] for member in members if in_train(member)}
    found = by_class(
        (m for m in members if m.folder and (in_train(m) or m.folder[-1] not in trained)),
        lambda member: member.folder[-1],
    )
    split_of = {_key(name): split for split, names in HELD_OUT.items() for name in names}
    names = [name for name in found if split_of.get(_key(name), "train") == request.split]
    if request.split != "train":
        keys = set(map(_key, names))
        wanted = HELD_OUT[request.split]
        require_classes(request, [name for name in wanted if _key(name) in keys], wanted)
    elif len(names) != _TRAIN_CLASSES:
        raise request.refusal(f"it has {len(names)} train classes instead of {_TRAIN_CLASSES}")
    return [Group(name, found[name]) for name in sorted(names, key=natural_order)]


def _from_annotations(
    request: Request, folder: str, annotations: Member, members: list[Member]
) -> list[Group[tuple[Member, Box]]]:
    """Reads `cars_train` with the devkit, or the part of `car_ims` that equals it."""
    meta = annotations if folder == "car_ims" else named(members, "cars_meta.mat")
    if meta is None:
        raise request.refusal("it lacks cars_meta.mat, which is in car_devkit.tgz")
    files = {member.name: member for member in members if member.folder[-1:] == (folder,)}
    wanted = {
        number: name.replace("/", "-")
        for number, name in enumerate(_class_names(meta), start=1)
        if interleaved_split(number) == request.split
    }
    found, missing = collections.defaultdict(list), []
    for file, number, box in _train_rows(annotations):
        if number in wanted and file in files:
            found[wanted[number]].append((files[file], box))
        elif number in wanted:
            missing.append(file)
    if missing:
        raise request.refusal(f"{folder} lacks {some(missing)}")
    require_classes(request, found, wanted.values())
    return [Group(name, found[name]) for name in sorted(found, key=natural_order)]


def _variable(member: Member, name: str) -> list:
    from scipy.io import loadmat

    content = io.BytesIO(read_member(member))
    try:
        return list(loadmat(content, simplify_cells=True)[name])
    except Exception as error:  # SciPy raises many kinds on a damaged file.
        raise InputError(f"{member} is damaged, or has no {name}. Replace it.") from error


def _class_names(meta: Member) -> list[str]:
    return [str(name) for name in _variable(meta, "class_names")]


def _train_rows(annotations: Member) -> list[tuple[str, int, Box]]:
    """Each training image's file, class id and box. MATLAB's boxes count from 1, inclusively."""
    rows = []
    try:
        for row in _variable(annotations, "annotations"):
            if not row.get("test"):
                file = str(row.get("fname") or row["relative_im_path"]).rpartition("/")[2]
                x1, y1, x2, y2 = (int(row[f"bbox_{edge}"]) for edge in ("x1", "y1", "x2", "y2"))
                rows.append((file, int(row["class"]), (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2)))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{annotations} lacks file names, classes or boxes.") from error
    return sorted(rows)


def _fetch_cropped(items: Sequence[tuple[Member, Box]]) -> Iterator[tuple[int, Picture]]:
    for index, picture in fetch_members([member for member, _ in items]):
        yield index, picture._replace(box=items[index][1])


CARS = Reader(
    select=_select,
    recipe=Recipe(size=84, channels=3),
    how_to_get="Get cars_train.tgz and car_devkit.tgz from a mirror of Stanford Cars, "
    "or its images in class folders.",
)
