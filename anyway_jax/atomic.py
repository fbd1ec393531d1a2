"""Writing a file so that a reader, or a crash, sees the old content or the new, never a part."""

import contextlib
import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from anyway_jax.errors import REMEDIES, InputError, WriteError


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
