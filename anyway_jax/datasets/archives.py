"""Reading archives in place. Nothing is ever unpacked, so no name can escape a folder.

Beside zip and tar files, Torchmeta's train_data.hdf5, val_data.hdf5 and test_data.hdf5 count as
archives of images. Their group "datasets" has an array for each class, whose rows are pixels or an
image file's bytes.
"""

import contextlib
import functools
import gzip
import io
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from anyway_jax.errors import InputError, require_extra
from anyway_jax.progress import notice

ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TORCHMETA_FILE = re.compile(r"(train|val|test)_data\.hdf5")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
_UTF8_FLAG = 0x800
_BYTES_WORTH_A_NOTICE = 200_000_000


class Entry(NamedTuple):
    """A file in an archive, or a folder if `name` ends in "/". `position` locates its content."""

    name: str
    size: int
    position: int


def archive_stem(name: str) -> str | None:
    """An archive's file name without its ending, or None if this is no archive."""
    ending = next((end for end in ARCHIVE_ENDINGS if name.lower().endswith(end)), None)
    return name[: -len(ending)] if ending else None


def list_entries(archive: Path) -> list[Entry]:
    """Lists an archive, and refuses one that is cut short."""
    with _reporting_damage(archive):
        return _list_zip(archive) if _is_zip(archive) else _list_tar(archive)


@contextlib.contextmanager
def opened(archive: Path) -> Iterator[Callable[[int, int], IO[bytes]]]:
    """Yields `open_entry(position, size)`. Rising positions cost one pass over a compressed tar."""
    with _reporting_damage(archive):
        if TORCHMETA_FILE.fullmatch(archive.name):
            with _torchmeta_rows(archive) as rows:
                yield lambda position, size: _as_file(rows[position][1][rows[position][2]])
        elif _is_zip(archive):
            with zipfile.ZipFile(archive) as zipped:
                yield lambda position, size: zipped.open(zipped.infolist()[position])
        else:
            with tarfile.open(archive) as tar:
                yield functools.partial(_open_tar_entry, tar)


def _is_zip(archive: Path) -> bool:
    return archive.suffix.lower() == ".zip"


@contextlib.contextmanager
def _reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, EOFError, NotImplementedError) as error:
        detail = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"The archive {archive} is corrupt or incomplete ({detail}). "
            "Replace it with a fresh copy."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read the archive {archive}: {error}.") from error


def _list_zip(archive: Path) -> list[Entry]:
    with zipfile.ZipFile(archive) as zipped:
        infos = zipped.infolist()
    if any(info.flag_bits & 1 for info in infos):
        raise InputError(f"The archive {archive} has a password. Unpack it first.")
    return [Entry(_zip_name(info), info.file_size, index) for index, info in enumerate(infos)]


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG:
        # macOS and Info-ZIP write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _list_tar(archive: Path) -> list[Entry]:
    entries: dict[str, Entry] = {}
    links = {}
    if archive.stat().st_size > _BYTES_WORTH_A_NOTICE:
        notice(f"Listing {archive}")
    with tarfile.open(archive) as tar:
        while info := tar.next():
            # tarfile keeps every header otherwise, at half a kilobyte each.
            tar.members.clear()  # type: ignore[attr-defined]
            name = posixpath.normpath(info.name) + ("/" if info.isdir() else "")
            if info.islnk() or info.issym():
                base = posixpath.dirname(name) if info.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(base, info.linkname))
            elif info.isfile() or info.isdir():
                entries[name] = Entry(name, info.size, info.offset_data)
        _require_end(tar)
    linked = [entries[to]._replace(name=name) for name, to in links.items() if to in entries]
    return [*entries.values(), *linked]


def _require_end(tar: tarfile.TarFile) -> None:
    """tarfile stops silently at a damaged header, and never reaches gzip's checksum."""
    stream = tar.fileobj
    assert stream is not None
    if stream.tell() < tar.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it has no end mark")
    while block := stream.read(1 << 16):
        if any(block):
            raise tarfile.ReadError("a header is damaged")


def _open_tar_entry(tar: tarfile.TarFile, position: int, size: int) -> IO[bytes]:
    info = tarfile.TarInfo()
    info.offset_data, info.size = position, size
    return tarfile.ExFileObject(tar, info)


def torchmeta_images(path: Path) -> list[str]:
    """A made-up name, "<class>/<row>.png", for each image. Its place in the list locates it."""
    with _torchmeta_rows(path) as rows:
        return [f"{name}/{row:06}.png" for name, _, row in rows]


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
def _torchmeta_rows(path: Path) -> Iterator[list[tuple[str, Any, int]]]:
    """Each image's class, array and row."""
    require_extra("hdf5", "h5py", f"Reading Torchmeta's HDF5 file {path}")
    import h5py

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
