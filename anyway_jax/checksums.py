"""Checksums of stored arrays, and of files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np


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
