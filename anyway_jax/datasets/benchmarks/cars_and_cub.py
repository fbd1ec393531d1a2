"""Stanford Cars (Krause et al. 2013) and CUB-200-2011 (Wah et al. 2011), as BOIL uses them.

Of Cars that is `cars_train` alone, cropped to the boxes. CUB has centre crops, and no boxes.
"""

import collections
import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from anyway_jax.datasets.benchmarks.copies import (
    by_class,
    compared,
    files_of_split,
    named,
    refusal,
    require_classes,
)
from anyway_jax.datasets.names import natural_order, some
from anyway_jax.datasets.pictures import Box, Picture, Recipe
from anyway_jax.datasets.selection import Group, Reader, Remote, Request, Selection, fetch_members
from anyway_jax.datasets.splitting import splits_among
from anyway_jax.datasets.tree import Member, read_member
from anyway_jax.errors import InputError

HELD_OUT = {
    "val": (
        "Acura RL Sedan 2012", "Acura Integra Type R 2001", "Aston Martin Virage Convertible 2012",
        "Audi TTS Coupe 2012", "Audi 100 Wagon 1994", "Audi S5 Coupe 2012",
        "BMW ActiveHybrid 5 Sedan 2012", "BMW 3 Series Wagon 2012", "BMW M3 Coupe 2012",
        "BMW Z4 Convertible 2012", "Bentley Continental GT Coupe 2012",
        "Bugatti Veyron 16.4 Coupe 2009", "Buick Enclave SUV 2012",
        "Chevrolet Silverado 1500 Hybrid Crew Cab 2012", "Chevrolet Traverse SUV 2012",
        "Chevrolet Tahoe Hybrid SUV 2012", "Chevrolet Cobalt SS 2010",
        "Chevrolet Silverado 1500 Classic Extended Cab 2007",
        "Chevrolet Silverado 1500 Extended Cab 2012", "Chrysler Town and Country Minivan 2012",
        "Daewoo Nubira Wagon 2002", "Dodge Ram Pickup 3500 Crew Cab 2010",
        "Dodge Dakota Crew Cab 2010", "Dodge Durango SUV 2012", "Eagle Talon Hatchback 1998",
        "Ferrari California Convertible 2012", "Ford F-450 Super Duty Crew Cab 2012",
        "Ford Edge SUV 2012", "Ford F-150 Regular Cab 2007", "GMC Terrain SUV 2012",
        "GMC Canyon Extended Cab 2012", "Honda Odyssey Minivan 2012",
        "Hyundai Veloster Hatchback 2012", "Hyundai Sonata Hybrid Sedan 2012",
        "Hyundai Sonata Sedan 2012", "Infiniti QX56 SUV 2011", "Jeep Wrangler SUV 2012",
        "Lamborghini Reventon Coupe 2008", "Land Rover Range Rover SUV 2012",
        "Maybach Landaulet Convertible 2012", "Mercedes-Benz C-Class Sedan 2012",
        "Mercedes-Benz Sprinter Van 2012", "Nissan Juke Hatchback 2012",
        "Ram C/V Cargo Van Minivan 2012", "Scion xD Hatchback 2012", "Suzuki Kizashi Sedan 2012",
        "Toyota Sequoia SUV 2012", "Volkswagen Golf Hatchback 2012", "Volvo 240 Sedan 1993",
    ),
    "test": (
        "Acura TL Type-S 2008", "Aston Martin V8 Vantage Convertible 2012",
        "Audi RS 4 Convertible 2008", "Audi V8 Sedan 1994", "Audi S6 Sedan 2011",
        "Audi S4 Sedan 2007", "BMW 1 Series Coupe 2012", "BMW X5 SUV 2007",
        "BMW M6 Convertible 2010", "Bentley Arnage Sedan 2009",
        "Bentley Continental Flying Spur Sedan 2007", "Buick Rainier SUV 2007",
        "Cadillac SRX SUV 2012", "Chevrolet Corvette ZR1 2012", "Chevrolet HHR SS 2010",
        "Chevrolet Express Cargo Van 2007", "Chevrolet TrailBlazer SS 2009",
        "Chevrolet Monte Carlo Coupe 2007", "Chrysler Aspen SUV 2009",
        "Chrysler Crossfire Convertible 2008", "Dodge Caliber Wagon 2007",
        "Dodge Sprinter Cargo Van 2009", "Dodge Magnum Wagon 2008", "Dodge Charger Sedan 2012",
        "FIAT 500 Convertible 2012", "Ferrari 458 Italia Coupe 2012", "Ford Freestar Minivan 2007",
        "Ford GT Coupe 2006", "Ford E-Series Wagon Van 2012", "GMC Yukon Hybrid SUV 2012",
        "HUMMER H3T Crew Cab 2010", "Honda Accord Coupe 2012", "Hyundai Tucson SUV 2012",
        "Hyundai Accent Sedan 2012", "Hyundai Azera Sedan 2012", "Jaguar XK XKR 2012",
        "Jeep Grand Cherokee SUV 2012", "Lamborghini Gallardo LP 570-4 Superleggera 2012",
        "Lincoln Town Car Sedan 2011", "McLaren MP4-12C Coupe 2012",
        "Mercedes-Benz E-Class Sedan 2012", "Nissan Leaf Hatchback 2012",
        "Plymouth Neon Coupe 1999", "Rolls-Royce Ghost Sedan 2012", "Spyker C8 Coupe 2009",
        "Suzuki SX4 Sedan 2012", "Toyota Corolla Sedan 2012", "Volkswagen Beetle Hatchback 2012",
        "smart fortwo Convertible 2012",
    ),
}  # fmt: skip


_ANNOTATIONS = {"cars_train": "cars_train_annos.mat", "car_ims": "cars_annos.mat"}
_TRAIN_CLASSES = 98
_LEAST_MODELS = 3
_IMAGES = {"train": 4108, "val": 2009, "test": 2027}


def interleaved_split(class_id: int) -> str:
    """The rule of CUB and Cars, on ids from 1: odd is train, and the even ones alternate."""
    return ("test", "train", "val", "train")[class_id % 4]


def _select_cars(request: Request) -> Selection:
    members = files_of_split(request)
    # Kaggle's copy has cars_annos.mat beside cars_train, whose files it does not describe.
    folders = {member.folder[-1] for member in members if member.folder and member.is_image}
    present = [folder for folder in _ANNOTATIONS if folder in folders]
    described = [(f, file) for f in present if (file := named(members, _ANNOTATIONS[f]))]
    groups: Sequence[Group[Any]]
    if described:
        groups = _from_annotations(request, *described[0], members)
    elif present:
        lacking = _ANNOTATIONS[present[0]] + " from car_devkit.tgz" * (present[0] == "cars_train")
        raise refusal(request, f"it lacks the annotations of {present[0]}: {lacking}")
    else:
        groups = _from_folders(request, members)
    fetch = _fetch_cropped if described else fetch_members
    return compared(request, members, groups, _IMAGES[request.split], fetch)


def _select_by_make(request: Request) -> Selection:
    """The split's models under their makes, for those makes that have several in it."""
    selection = _select_cars(request)
    makes = [re.split(r"[\s_]", group.name)[0] for group in selection.groups]
    groups = [
        dataclasses.replace(group, superclass=make)
        for group, make in zip(selection.groups, makes, strict=True)
        if makes.count(make) >= _LEAST_MODELS
    ]
    return dataclasses.replace(selection, groups=groups)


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
        raise refusal(request, f"it has {len(names)} train classes instead of {_TRAIN_CLASSES}")
    return [Group(name, found[name]) for name in sorted(names, key=natural_order)]


def _from_annotations(
    request: Request, folder: str, annotations: Member, members: list[Member]
) -> list[Group[tuple[Member, Box]]]:
    """Reads `cars_train` with the devkit, or the part of `car_ims` that equals it."""
    meta = annotations if folder == "car_ims" else named(members, "cars_meta.mat")
    if meta is None:
        raise refusal(request, "it lacks cars_meta.mat, which is in car_devkit.tgz")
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
        raise refusal(request, f"{folder} lacks {some(missing)}")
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
    select=_select_cars,
    recipe=Recipe(size=84, channels=3),
    how_to_get="Get cars_train.tgz and car_devkit.tgz from a mirror of Stanford Cars, "
    "or its images in class folders.",
)
CARS_BY_MAKE = dataclasses.replace(CARS, select=_select_by_make, made_from="cars")


_CUB_CLASSES = 200
_CUB_IMAGES = 11_788


def _bird_of(member: Member) -> str | None:
    # The masks, a separate download, lie in folders of the same names.
    is_photo = bool(member.folder) and "segmentations" not in member.folder
    return member.folder[-1] if is_photo and re.match(r"\d{3}\.", member.folder[-1]) else None


def _select_cub(request: Request) -> Selection:
    members = request.tree.scan().members
    found = by_class(members, _bird_of)
    names = {f"class {name[:3]}": name for name in found}
    wanted = [
        f"class {n:03}" for n in range(1, _CUB_CLASSES + 1) if interleaved_split(n) == request.split
    ]
    require_classes(request, names, wanted)
    groups = [Group(names[number], found[names[number]]) for number in wanted]
    return compared(request, members, groups, _CUB_IMAGES, count=sum(map(len, found.values())))


CUB = Reader(
    select=_select_cub,
    recipe=Recipe(size=84, channels=3, zoom=1.5),
    remotes=(
        Remote(
            name="CUB_200_2011.tgz",
            url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
            sha256="0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
        ),
    ),
)
