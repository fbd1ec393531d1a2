"""A folder for each class and unknown group, with copies of the photos or links to them."""

import collections
import filecmp
import itertools
import json
import shutil
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pathvalidate import sanitize_filename

from anyway_jax import atomic, locks
from anyway_jax.errors import InputError, WriteError
from anyway_jax.experiment.stored_json import read_json
from anyway_jax.photos.folders import SORTED_MARK
from anyway_jax.photos.outputs.companions import Companions, Written
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.progress import progress

FORMAT = 1
UNKNOWN = "_unknown"

_SAVED_EVERY = 500


def require_destination(root: Path, photos: Iterable[Path]) -> None:
    """Refuses, before long work, a folder that cannot be written or that holds the originals."""
    inside = root.resolve()
    for folder in {photo.parent for photo in photos}:
        if folder.resolve().is_relative_to(inside):
            raise InputError(
                f"Cannot sort into {root}: it holds photos that are being sorted, in {folder}. "
                "Choose another folder. One inside the pile is fine, if it is new."
            )
    atomic.require_writable(root, "the sorted folders")
    _read_record(root)


def write_folders(root: Path, photos: Sequence[SortedPhoto], *, link: bool = False) -> Written:
    """Puts each photo, with its companions, into its folder. No file of the user's is replaced.

    A record in `root` lists what was put there. By it, a later run takes a photo out of the folder
    that it no longer belongs in, but only if that copy is still the same as the original.
    """
    with locks.held(locks.beside(root / SORTED_MARK), waiting=f"Waiting for {root} to be free."):
        sorting, companions = _Sorting(root, link), Companions()
        try:
            with progress("Filling folders", len(photos)) as advance:
                for number, pair in enumerate(zip(photos, _folders(photos), strict=True)):
                    if number % _SAVED_EVERY == 0:
                        sorting.save()
                    sorting.place(*pair, companions)
                    advance()
            sorting.take_back()
        finally:
            sorting.save()
    return sorting.written


def _folders(photos: Sequence[SortedPhoto]) -> list[Path]:
    """Names that any file system takes, and that differ even where it ignores case."""
    names, taken = {}, {UNKNOWN}
    for label in sorted({photo.label for photo in photos if photo.known}):
        safe = sanitize_filename(label, "_", platform="universal", max_len=200).lstrip(".") or "_"
        names[label] = next(name for name in _numbered(safe) if name.casefold() not in taken)
        taken.add(names[label].casefold())
    sizes = collections.Counter(photo.group for photo in photos)

    def unknown(group: int | None) -> Path:
        return Path(UNKNOWN, f"group {group}" if group is not None and sizes[group] > 1 else "")

    return [Path(names[photo.label]) if photo.known else unknown(photo.group) for photo in photos]


def _numbered(name: str) -> Iterable[str]:
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))


def _read_record(root: Path) -> dict[str, Any]:
    path = root / SORTED_MARK
    files = read_json(path, FORMAT, required="files")["files"] if path.exists() else {}
    if not isinstance(files, dict) or not all(isinstance(one, dict) for one in files.values()):
        raise InputError(f"{path} is damaged. Delete it; the folders' photos then all stay.")
    return files


def _checksum(sidecar: Path) -> int | None:
    """A sidecar changes with the class, so its copy is known by this and not by the original."""
    return zlib.crc32(sidecar.read_bytes()) if sidecar.suffix.lower() == ".xmp" else None


class _Sorting:
    def __init__(self, root: Path, link: bool) -> None:
        self._root, self._link, self._record = root, link, _read_record(root)
        self._placed: set[str] = set()
        self._originals: dict[str, list[Path]] = collections.defaultdict(list)
        self.written = Written()

    def save(self) -> None:
        content = json.dumps({"format": FORMAT, "files": self._record})
        atomic.write_text(self._root / SORTED_MARK, content)

    def place(self, photo: SortedPhoto, folder: Path, companions: Companions) -> None:
        key, start = photo.key.hex(), len(photo.path.stem)
        try:
            files = companions.of(photo.path)
            for stem in _numbered(photo.path.stem):  # All get the same number, and so stay a set.
                names = {file: (folder / (stem + file.name[start:])).as_posix() for file in files}
                if all(self._may_use(name, file, key) for file, name in names.items()):
                    break
            (self._root / folder).mkdir(parents=True, exist_ok=True)
            for file, name in names.items():
                self.written.count(self._put(file, name, key))
                self._placed.add(name)
        except WriteError:
            raise
        except OSError as error:
            self.written.problems.append(f"{error.filename or photo.path}: {error.strerror}.")
        else:
            self._originals[key] += files

    def take_back(self) -> None:
        for name, entry in list(self._record.items()):
            path, originals = self._root / name, self._originals.get(entry.get("photo"))
            inside = path.parent.resolve().is_relative_to(self._root.resolve())
            if name in self._placed or not originals or not inside:
                continue
            if self._is_as_we_left_it(name, originals):
                path.unlink()
                self.written.removed += 1
                for folder in Path(name).parents[:-1]:
                    if not any((self._root / folder).iterdir()):
                        (self._root / folder).rmdir()
            elif path.exists():
                self.written.notes.append(f"{path} was changed, so it stays in its old folder.")
            del self._record[name]

    def _may_use(self, name: str, file: Path, key: str) -> bool:
        path = self._root / name
        if not (path.exists() or path.is_symlink()) or self._is_ours(name, key):
            return True
        return path.is_file() and filecmp.cmp(file, path, shallow=False)

    def _put(self, file: Path, name: str, key: str) -> bool:
        """Whether the file had to be written. A copy that the user has edited stays."""
        path = self._root / name
        if path.is_symlink():
            right = self._link and path.resolve() == file.resolve()
            needed = not right and self._is_ours(name, key) and name not in self._placed
        elif path.exists():
            outdated = _checksum(path) != _checksum(file)
            needed = outdated and self._is_as_we_left_it(name, [])
        else:
            needed = True
        if needed and self._link:
            path.unlink(missing_ok=True)
            path.symlink_to(file.resolve())
        elif needed:
            with atomic.replacing(path) as scratch:
                shutil.copyfile(file, scratch)
            shutil.copystat(file, path)
        if needed or name not in self._record:
            self._record[name] = {"photo": key, "checksum": _checksum(path)}
        return needed

    def _is_ours(self, name: str, key: str) -> bool:
        return self._record.get(name, {}).get("photo") == key

    def _is_as_we_left_it(self, name: str, originals: Sequence[Path]) -> bool:
        path = self._root / name
        if path.is_symlink() or not path.is_file():
            return path.is_symlink()
        if (checksum := _checksum(path)) is not None:
            return checksum == self._record.get(name, {}).get("checksum")
        others = (file for file in originals if file.resolve() != path.resolve())
        return any(filecmp.cmp(file, path, shallow=False) for file in others)
