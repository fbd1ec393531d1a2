"""File locks. They are the operating system's, so each ends with its process, however that ends."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from anyway_jax.errors import InputError
from anyway_jax.progress import notice

# What Lustre without its flock option, NFS without its lock service, and some FUSE mounts answer.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
_folders_without_locks: set[Path] = set()


def beside(path: Path) -> Path:
    """The hidden lock file of a file that is replaced whole, and so cannot carry its own lock."""
    path = path.resolve()
    return path.with_name(f".{path.name}.lock")


@contextlib.contextmanager
def held(lock_file: Path, *, waiting: str = "", refusal: str = "") -> Iterator[None]:
    """Keeps every other holder out of the block.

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
