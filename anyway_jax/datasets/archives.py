"""Reading zip and tar files in place. Nothing is ever unpacked, so no name can escape a folder."""

import contextlib
import functools
import gzip
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from anyway_jax.errors import InputError
from anyway_jax.progress import notice

ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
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
        if _is_zip(archive):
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
