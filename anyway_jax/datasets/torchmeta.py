"""Torchmeta's train_data.hdf5, val_data.hdf5 and test_data.hdf5, seen as archives of images.

The group "datasets" has an array for each class, whose rows are pixels or an image file's bytes.
"""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from anyway_jax.errors import InputError

FILE_NAME = re.compile(r"(train|val|test)_data\.hdf5")


def image_names(path: Path) -> list[str]:
    """A made-up name, "<class>/<row>.png", for each image. Its place in the list locates it."""
    with _rows(path) as rows:
        return [f"{name}/{row:06}.png" for name, _, row in rows]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Callable[[int, int], IO[bytes]]]:
    """Like `archives.opened`."""
    with _rows(path) as rows:
        yield lambda position, size: _as_file(rows[position][1][rows[position][2]])


def _as_file(row: np.ndarray) -> IO[bytes]:
    if row.ndim == 1:
        return io.BytesIO(row.tobytes())
    pixels = row.astype(np.uint8)  # BOIL stores Cars as floats from 0 to 255.
    if not np.array_equal(pixels, row):
        raise ValueError("its pixels are not whole numbers from 0 to 255")
    Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
    file.seek(0)
    return file


@contextlib.contextmanager
def _rows(path: Path) -> Iterator[list[tuple[str, Any, int]]]:
    """Each image's class, array and row."""
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"{path} is one of Torchmeta's HDF5 files. To read it, run: "
            "pip install 'anyway-jax[hdf5]'"
        ) from error
    rows: list[tuple[str, Any, int]] = []

    def add(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):  # A slash in a class's name makes a group.
            label = name.replace("/", "-")
            rows.extend((label, node, row) for row in range(len(node)))

    try:
        with h5py.File(path, "r", locking=False) as file:
            file["datasets"].visititems(add)
            yield rows
    except InputError:
        raise
    except (OSError, KeyError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or does not hold images as Torchmeta stores them ({error}). "
            "Replace it with a fresh copy."
        ) from error
