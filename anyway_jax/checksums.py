"""Checksums of stored arrays, and of files too large to read whole at every start."""

import hashlib
import random
import zlib
from collections.abc import Iterable, Mapping, Sequence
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


BLOCK_BYTES = 1 << 20
SAMPLED_BLOCKS = 32


def state(path: Path) -> list[int]:
    """Changes whenever the file is written to or replaced."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def block_sums(path: Path, blocks: Iterable[int] | None = None) -> list[int]:
    """The CRC-32 of each block, or of the given ones."""
    sums = []
    with path.open("rb") as file:
        for block in range(-(-path.stat().st_size // BLOCK_BYTES)) if blocks is None else blocks:
            file.seek(block * BLOCK_BYTES)
            sums.append(zlib.crc32(file.read(BLOCK_BYTES)))
    return sums


def sample_agrees(path: Path, sums: Sequence[int]) -> bool:
    """Checks blocks spread evenly over the file, other ones each time, and a small file whole.

    This finds what a crash or a failing disk leaves behind, neither of which changes `state`.
    """
    stride = -(-len(sums) // SAMPLED_BLOCKS)
    start = random.SystemRandom().randrange(stride)
    blocks = sorted({0, *range(start, len(sums), stride), len(sums) - 1})
    return block_sums(path, blocks) == [sums[block] for block in blocks]
