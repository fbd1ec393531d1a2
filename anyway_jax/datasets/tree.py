"""The files under a data folder, seen alike whether they are unpacked or in archives."""

import collections
import contextlib
import dataclasses
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from anyway_jax.datasets import archives
from anyway_jax.datasets.decoding import is_clutter, is_image_name
from anyway_jax.datasets.names import composed
from anyway_jax.errors import InputError

_ARRAY_ENDINGS = (".pkl", ".pickle", ".npz", ".bin")

MAX_DEPTH = 100
"""The most folders that may lie between the one given and a file."""

Folder = tuple[str, ...]
Files = list[tuple[str, os.stat_result]]
OnError = Callable[[str, OSError], None]


def refuse(path: str, error: OSError) -> None:
    """The `on_error` of a caller that needs every file."""
    raise InputError(f"Cannot read {path}: {error.strerror}.") from error


class Member(NamedTuple):
    """A file of the tree.

    Attributes:
        folder: The folders above it, as they would be with every archive unpacked.
        name: Its name.
        size: Its length in bytes.
        host: The file on disk that holds it: itself, or an archive.
        position: Where it lies in that archive, or None.
    """

    folder: Folder
    name: str
    size: int
    host: str
    position: int | None = None

    @property
    def is_image(self) -> bool:
        return is_image_name(self.name)

    @property
    def path(self) -> Folder:
        return (*self.folder, self.name)

    def __str__(self) -> str:
        inside = "/".join(self.path)
        return self.host if self.position is None else f"{inside} in {self.host}"


@dataclasses.dataclass(frozen=True)
class Listing:
    """Files in the order of their paths, and every folder that was seen, empty ones included."""

    members: list[Member]
    folders: set[Folder]


@dataclasses.dataclass(frozen=True)
class Tree:
    """A folder, with the archives that lie directly in it; or a single archive."""

    root: Path

    def stamp(self) -> str:
        """A digest that changes whenever a file does. It opens none of them."""
        digest = hashlib.sha256()
        for folder, files in self._walk():
            lines = [repr(folder)]
            for path, status in files:
                # The change time catches what keeps the others, such as two files swapping names.
                times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
                lines.append(f"{os.path.basename(path)} {status.st_size} {times}")  # noqa: PTH119
            digest.update(os.fsencode("\0".join(lines)))
        return digest.hexdigest()

    def scan(self, use_archive: Callable[[str, Listing], bool] = lambda *_: True) -> Listing:
        """Lists the files. An archive that is also there unpacked is passed over.

        Args:
            use_archive: Given an archive's name without its ending and the unpacked files,
                says whether the archive is needed, since listing one costs a pass over it.
        """
        loose = self.unpacked()
        found = Listing(list(loose.members), set(loose.folders))
        filled = {member.folder[0] for member in loose.members if member.folder}
        for member in loose.members:
            stem = None if member.folder else archives.archive_stem(member.name)
            if stem and stem not in filled and use_archive(stem, loose):
                _add_archive(found, member.host, stem, filled)
        # Torchmeta leaves the archives that it converted beside its own files.
        if not any(m.is_image or m.name.endswith(_ARRAY_ENDINGS) for m in found.members):
            _add_torchmeta(found)
        found.members.sort(key=lambda member: (member.folder, member.name))
        return found

    def unpacked(self, on_error: OnError = refuse, *, depth: int | None = None) -> Listing:
        """Lists the files on disk, and opens no archive. The arguments are those of `_walk`."""
        loose = Listing([], set())
        for folder, files in self._walk(on_error, depth):
            loose.folders.add(folder)
            for path, status in files:
                name = composed(os.path.basename(path))  # noqa: PTH119
                loose.members.append(Member(folder, name, status.st_size, path))
        loose.members.sort(key=lambda member: (member.folder, member.name))
        return loose

    def _walk(
        self, on_error: OnError = refuse, depth: int | None = None
    ) -> Iterable[tuple[Folder, Files]]:
        if os.path.isfile(self.root):  # noqa: PTH113
            return [((), [(str(self.root), self.root.stat())])]
        return _walk(self.root, on_error, depth=depth)


def _add_archive(listing: Listing, archive: str, stem: str, unpacked: set[str]) -> None:
    """Adds an archive's files as if it were unpacked into a folder of its own name."""
    entries = []
    folders: dict[Folder, Folder] = {}
    for entry in archives.list_entries(Path(archive)):
        *above, name = composed(entry.name).split("/")
        folder = tuple(part for part in above if part not in ("", ".", ".."))
        if not any(map(is_clutter, (*folder, name))):
            entries.append((folders.setdefault(folder, folder), name, entry.size, entry.position))
    tops = {folder[0] for folder in folders if folder}
    if tops and tops <= unpacked:
        return
    prefix = () if tops == {stem} else (stem,)
    placed = {folder: prefix + folder for folder in folders}
    listing.folders.update(placed.values())
    listing.members.extend(
        Member(placed[folder], sys.intern(name), size, archive, position)
        for folder, name, size, position in entries
        if name
    )


def _add_torchmeta(listing: Listing) -> None:
    """Adds each file's images, in place of the list of its classes that lies beside it."""
    for file in list(listing.members):
        if file.position is None and (match := archives.TORCHMETA_FILE.fullmatch(file.name)):
            labels = (*file.folder, f"{match[1]}_labels.json")
            listing.members[:] = [member for member in listing.members if member.path != labels]
            for position, path in enumerate(archives.torchmeta_images(Path(file.host))):
                label, name = composed(path).split("/")
                folder = (*file.folder, file.name.removesuffix(".hdf5"), label)
                listing.members.append(Member(folder, name, 0, file.host, position))


@contextlib.contextmanager
def open_member(member: Member) -> Iterator[IO[bytes]]:
    """Opens one file for reading."""
    if member.position is not None:
        with archives.opened(Path(member.host)) as open_entry:
            yield open_entry(member.position, member.size)
        return
    try:
        with Path(member.host).open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {member}: {error.strerror}.") from error


def read_member(member: Member) -> bytes:
    """The content of one file."""
    with open_member(member) as file:
        return file.read()


def stream_members(members: Sequence[Member]) -> Iterator[tuple[int, Path | bytes]]:
    """Yields each member's index with its path, or with its content if it is in an archive.

    The order is the one that takes a single pass over each archive.
    """
    packed = collections.defaultdict(list)
    for index, member in enumerate(members):
        if member.position is None:
            yield index, Path(member.host)
        else:
            packed[member.host].append((member.position, member.size, index))
    for archive, places in packed.items():
        with archives.opened(Path(archive)) as open_entry:
            last, content = None, b""
            for position, size, index in sorted(places):
                if position != last:  # Hard links share a position, and seeking back is slow.
                    last, content = position, open_entry(position, size).read()
                yield index, content


def _walk(
    root: Path, on_error: OnError = refuse, *, depth: int | None = None
) -> Iterator[tuple[Folder, Files]]:
    """Yields each folder, before those inside it, with the paths and status of its files.

    Links are followed, except back up the tree. Hidden files and system clutter are left out.

    Args:
        root: The folder to start from, which is yielded as `()`.
        on_error: Hears of each folder or image that cannot be looked at.
        depth: Folders further down than this are passed over.
    """
    pending: list[tuple[str, Folder, tuple[str, ...]]] = [(str(root), (), ())]
    while pending:
        path, folder, ancestors = pending.pop()
        if len(folder) > MAX_DEPTH:
            raise InputError(
                f"{root / folder[0]} has folders more than {MAX_DEPTH} levels deep. "
                "Move the images nearer to the top, or remove that folder."
            )
        real = os.path.realpath(path)
        if real in ancestors:
            continue
        try:
            files, inner = _entries(path, on_error)
        except OSError as error:
            on_error(path, error)
            continue
        yield folder, files
        if len(folder) != depth:
            pending += [
                (e.path, (*folder, composed(e.name)), (*ancestors, real)) for e in inner[::-1]
            ]


def _entries(path: str, on_error: OnError) -> tuple[Files, list[os.DirEntry[str]]]:
    with os.scandir(path) as scan:
        entries = sorted((e for e in scan if not is_clutter(e.name)), key=lambda e: e.name)
    files, folders = [], []
    for entry in entries:
        try:
            if entry.is_dir():
                folders.append(entry)
            # A broken link to an image must be reported, which asking for its status does.
            elif entry.is_file() or (entry.is_symlink() and is_image_name(entry.name)):
                files.append((entry.path, entry.stat()))
        except OSError as error:
            on_error(entry.path, error)
    return files, folders
