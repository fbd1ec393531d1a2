"""The photos that the photo benchmarks use, unpacked from the archives under ANYWAY_DATA_DIR."""

import collections
import tarfile
from pathlib import Path, PurePosixPath

from anyway_jax.storage import cache_dir, data_dir

# The archive, the most classes to take, and the most images of each, both in order of name.
SETS = {
    "val": {
        "mini-ImageNet": ("mini_imagenet/val.tar.gz", 16, 50),
        "Cars": ("cars/val.tar.gz", 30, 30),
    },
    "test": {
        "mini-ImageNet": ("mini_imagenet/test.tar.gz", 20, 50),
        "car photos": ("car_photos.tar.gz", 20, 40),
    },
}


def photos(split: str, name: str) -> list[list[Path]]:
    """The image files of each class."""
    folder = cache_dir() / "photo-benchmark" / split / name
    if not (folder / "complete").exists():
        _unpack(split, name, folder)
    _, classes, images = SETS[split][name]
    folders = sorted(entry for entry in folder.iterdir() if entry.is_dir())
    return [sorted(entry.iterdir())[:images] for entry in folders[:classes]]


def _unpack(split: str, name: str, folder: Path) -> None:
    archive, classes, images = SETS[split][name]
    members = _members(archive)
    if split == "val":  # A few of the car photos' models are among the validation classes of Cars.
        tested = _members(SETS["test"]["car photos"][0])
        members = {label: files for label, files in members.items() if label not in tested}
    wanted = {file for label in sorted(members)[:classes] for file in members[label][:images]}
    with tarfile.open(data_dir() / archive) as tar:
        for member in tar:
            if member.name in wanted:
                target = folder.joinpath(*PurePosixPath(member.name).parts[-2:])
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(tar.extractfile(member).read())
    (folder / "complete").touch()


def _members(archive: str) -> dict[str, list[str]]:
    by_class = collections.defaultdict(list)
    with tarfile.open(data_dir() / archive) as tar:
        for name in sorted(member.name for member in tar if member.isfile()):
            by_class[PurePosixPath(name).parent.name].append(name)
    return by_class
