"""How files are kept: where they live, written whole, locked, and with checksums.

A reader, or a crash, sees a file's old content or its new, never a part.
"""

import contextlib
import errno
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from anyway_jax.errors import REMEDIES, InputError, WriteError
from anyway_jax.progress import notice

# What Lustre without its flock option, NFS without its lock service, and some FUSE mounts answer.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
_folders_without_locks: set[Path] = set()


def _folder(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable)
    if chosen:
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("anyway_jax", appauthor=False) / default


def data_dir() -> Path:
    """The folder in which `<data set name>/` is looked for and downloaded to. May be read-only."""
    return _folder("ANYWAY_DATA_DIR", "data")


def cache_dir() -> Path:
    """The folder for what can be made again: decoded arrays, embeddings, compiled programs."""
    return _folder("ANYWAY_CACHE_DIR", "cache")


def visible(path: Path) -> Path:
    """The path, which need not exist. Raises the OSError of one that cannot be looked at.

    From Python 3.14, `exists`, `is_dir` and `is_file` call a path in a closed folder missing. So
    the first look at a path that a user names goes through here.
    """
    try:
        path.stat()
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in REMEDIES:
            raise
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which replaces `path` if the block ends well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        # The block may also read other files, or the network.
        if error.errno in REMEDIES and str(error.filename or scratch) == str(scratch):
            raise WriteError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces `path` with `content`."""
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Replaces `path` with `text` in UTF-8."""
    write_bytes(path, text.encode())


def require_writable(folder: Path, purpose: str) -> None:
    """Makes `folder` and proves that it takes a file, so that long work does not fail late."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = REMEDIES[errno.ENOSPC] if full else "Choose a folder that you can write to."
        raise InputError(f"Cannot write {purpose} in {folder}: {reason}. {remedy}") from error


def lock_file_of(path: Path) -> Path:
    """The hidden lock file of a file that is replaced whole, and so cannot carry its own lock."""
    path = path.resolve()
    return path.with_name(f".{path.name}.lock")


@contextlib.contextmanager
def locked(lock_file: Path, *, waiting: str = "", refusal: str = "") -> Iterator[None]:
    """Keeps every other holder out of the block.

    The lock is the operating system's, so it ends with its process, however that ends.

    On a file system without locks, the block runs unguarded after a warning. A marker file in the
    lock's place would outlive a killed job, and keep out its own restart.

    Args:
        lock_file: Is made if it is missing. Its folder must exist.
        waiting: A notice to give before waiting for another holder.
        refusal: If given, nobody waits: another holder causes an `InputError` with this message.
    """
    lock = filelock.FileLock(lock_file, fallback_to_soft=False)
    try:
        _acquire(lock, waiting, refusal)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        _warn_once(lock_file.parent, error)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: filelock.BaseFileLock, waiting: str, refusal: str) -> None:
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if refusal:
            raise InputError(refusal) from None
        if waiting:
            notice(waiting)
        lock.acquire()


def _warn_once(folder: Path, error: OSError) -> None:
    if folder not in _folders_without_locks:
        _folders_without_locks.add(folder)
        notice(
            f"Warning: the file system of {folder} has no locks ({error.strerror}). "
            "Take care that no other command writes there at the same time."
        )


def checksum(arrays: Mapping[str, np.ndarray], notes: str = "") -> str:
    """The SHA-256 of the notes and the named arrays. Stored files rely on this very formula."""
    digest = hashlib.sha256(notes.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}{array.dtype}".encode() + array.tobytes())
    return digest.hexdigest()


def file_sha256(path: Path) -> bytes:
    """Of the whole content, as it is now."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_json(path: Path, newest: int, required: str) -> dict[str, Any]:
    """A document of a format up to `newest` that has the key `required`."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). Repair it, or move it away."
        ) from error
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{path} was not written by anyway_jax. Move it, or choose another place.")
    if required not in document:
        raise InputError(
            f"{path} has no {required!r}, so it is another kind of file. Move it away."
        )
    require_known_format(path, document["format"], newest)
    return document


def require_known_format(path: Path, found: int, newest: int) -> None:
    """Refuses a file from a later release."""
    if found > newest:
        raise InputError(
            f"{path} has format {found}, but this anyway_jax reads up to {newest}. Upgrade it."
        )


def write_json(path: Path, text: str) -> None:
    """Replaces the file whole, or leaves it as it was."""
    write_text(path, text + "\n")
