"""Tiny data sets whose pixels say which file they came from."""

import functools
import io
import itertools
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from anyway_jax.datasets import load_split

SPLITS = ("train", "val", "test")


def data_dir():
    return Path(os.environ["ANYWAY_DATA_DIR"])


def cache_dir():
    return Path(os.environ["ANYWAY_CACHE_DIR"])


def encode(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def colour(number):
    return (number % 256, number // 256, 7)


@functools.cache
def png(number):
    """A flat picture that `numbers` reads back."""
    return encode(Image.new("RGB", (6, 4), colour(number)))


def flat(numbers, side=4):
    """The same pictures as an array."""
    colours = np.array([colour(number) for number in numbers], np.uint8)
    return np.tile(colours[:, None, None], (1, side, side, 1))


def numbers(image_set):
    """Each class's name, with the numbers of its pictures."""
    pixels = image_set.images[:, 0, 0].astype(int)
    assert (pixels[:, 2] == 7).all(), "the channels are out of order"
    codes = np.split(pixels[:, 0] + 256 * pixels[:, 1], np.cumsum(image_set.class_sizes)[:-1])
    return {name: row.tolist() for name, row in zip(image_set.class_names, codes, strict=True)}


def parents(image_set):
    """Each class's name, with its super-class's."""
    names = [image_set.superclass_names[index] for index in image_set.superclass_ids]
    return dict(zip(image_set.class_names, names, strict=True))


def class_files(folders, size=2):
    """`size` pictures in each folder, numbered from 0 throughout."""
    count = itertools.count()
    return {f"{folder}/{i:02}.png": png(next(count)) for folder in folders for i in range(size)}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def pack(archive, files):
    archive.parent.mkdir(parents=True, exist_ok=True)
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
        return archive
    compression = {".tar": "", ".tgz": "gz"}.get(archive.suffix, archive.suffix[1:])
    with tarfile.open(archive, f"w:{compression}") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            info.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            tar.addfile(info, io.BytesIO(content))
    return archive


def load(directory, split="train", name="folder", **options):
    return load_split(name, split, directory=directory, **{"image_size": 4} | options)
