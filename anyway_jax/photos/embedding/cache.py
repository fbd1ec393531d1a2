"""Embeddings on disk, by the encoder, the arithmetic that ran it, and the image's content."""

import contextlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from anyway_jax.photos.embedding.encoder import Encoder, arithmetic
from anyway_jax.progress import notice
from anyway_jax.storage import cache_dir

T = TypeVar("T")

_FORMAT = 2
"""Raise it when decoding or resizing changes, since the stored embeddings are then stale."""

_NOT_DAMAGE = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "READONLY")
)


class EmbeddingCache:
    """One SQLite file per encoder and platform, which several processes may share.

    The cache only saves time. So a damaged entry counts as missing, a damaged file starts afresh,
    and one that cannot be written is done without, after a notice.
    """

    def __init__(self, encoder: Encoder) -> None:
        name = f"v{_FORMAT}-{encoder.digest[:32]}-{arithmetic(encoder)}.sqlite"
        self._path = cache_dir() / "embeddings" / name
        self._connection: sqlite3.Connection | None = None
        self._writable = True

    def read(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """The sound embeddings that are stored under these keys."""
        wanted = list(keys)
        query = "SELECT value, checksum FROM embeddings WHERE key = ?"
        rows = self._attempt(
            lambda database: [(k, *row) for k in wanted for row in database.execute(query, [k])]
        )
        return {
            key: np.frombuffer(value, "<f4")
            for key, value, checksum in rows or ()
            if isinstance(value, bytes) and zlib.crc32(key + value) == checksum
        }

    def write(self, embeddings: Mapping[bytes, np.ndarray]) -> None:
        """Stores the embeddings in one transaction."""
        values = {key: embedding.astype("<f4").tobytes() for key, embedding in embeddings.items()}
        rows = [(key, value, zlib.crc32(key + value)) for key, value in values.items()]
        if rows and self._writable:
            query = "INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)"
            self._attempt(lambda database: database.executemany(query, rows))

    def close(self) -> None:
        """Releases the file. The next use opens it again."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _attempt(self, action: Callable[[sqlite3.Connection], T], retry: bool = True) -> T | None:
        try:
            with self._connect() as database:
                return action(database)
        except (sqlite3.Error, OSError, UnicodeError) as error:  # SQLite may quote damaged bytes.
            self.close()
            code = getattr(error, "sqlite_errorname", "")
            if retry and not isinstance(error, OSError) and not code.startswith(_NOT_DAMAGE):
                with contextlib.suppress(OSError):
                    self._path.unlink()
                return self._attempt(action, retry=False)
            if self._writable:
                notice(
                    f"Cannot keep embeddings in {self._path.parent} ({error}), so the next run "
                    "will compute them again. Set ANYWAY_CACHE_DIR to a folder that you can "
                    "write to."
                )
            self._writable = False
            return None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # A cache that has failed once is still read, but no longer waited for.
            self._connection = sqlite3.connect(self._path, timeout=60 if self._writable else 0)
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS embeddings "
                "(key BLOB PRIMARY KEY, value BLOB NOT NULL, checksum INTEGER NOT NULL)"
            )
        return self._connection
