"""The SHA-256 of files. A file is read again only when its status has changed."""

import contextlib
import errno
import hashlib
import stat
from pathlib import Path

from anyway_jax.storage import file_sha256

known: dict[str, tuple[str, str]] = {}
"""The status and the digest of each absolute path. A sorted folder's record keeps its share."""


def of_bytes(content: bytes) -> str:
    """In hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def of_file(path: Path) -> str:
    """Follows links. Raises OSError for all but an ordinary file that can be read."""
    key, status = str(path.absolute()), _status(path)
    if known.get(key, ("", ""))[0] != status:
        known[key] = status, file_sha256(path).hex()
    return known[key][1]


def at(path: Path) -> str | None:
    """None for what cannot be read."""
    with contextlib.suppress(OSError):
        return of_file(path)
    return None


def remember(path: Path, digest: str) -> None:
    """For a file that was just written."""
    known[str(path.absolute())] = _status(path), digest


def forget(path: Path) -> None:
    """Has the file read again, for a decision that must not rest on its times."""
    known.pop(str(path.absolute()), None)


def _status(path: Path) -> str:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is not an ordinary file", str(path))
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
