"""Writing a file so that a reader, or a crash, sees the old content or the new, never a part."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from anyway_jax.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which replaces `path` if the block ends well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replaces `path` with `text` in UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def require_writable(folder: Path, purpose: str) -> None:
    """Makes `folder` and proves that it takes a file, so that long work does not fail late."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "a file has that name" if folder.is_file() else error.strerror
        raise InputError(
            f"Cannot write {purpose} in {folder}: {reason}. Choose a folder that you can write to."
        ) from error
