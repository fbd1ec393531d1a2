"""Embeddings on disk, by the encoder and the image's content."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from anyway_jax.locations import cache_dir
from anyway_jax.progress import notice

T = TypeVar("T")

_FORMAT = 1
"""Raise it when decoding or resizing changes, since the stored embeddings are then stale."""


class EmbeddingCache:
    """One SQLite file per encoder, which several processes may share.

    The cache only saves time. So a damaged one starts afresh, and one that cannot be written is
    done without, after a notice.
    """

    def __init__(self, encoder_digest: str) -> None:
        self._path = cache_dir() / "embeddings" / f"v{_FORMAT}-{encoder_digest[:32]}.sqlite"
        self._connection: sqlite3.Connection | None = None
        self._usable = True

    def read(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """The stored embeddings among these."""
        wanted = list(keys)
        query = f"SELECT key, value FROM embeddings WHERE key IN ({','.join('?' * len(wanted))})"
        rows = self._attempt(lambda database: database.execute(query, wanted).fetchall())
        return {key: np.frombuffer(value, "<f4") for key, value in rows or ()}

    def write(self, embeddings: Mapping[bytes, np.ndarray]) -> None:
        """Stores the embeddings in one transaction."""
        rows = [(key, value.astype("<f4").tobytes()) for key, value in embeddings.items()]
        if rows:
            query = "INSERT OR REPLACE INTO embeddings VALUES (?, ?)"
            self._attempt(lambda database: database.executemany(query, rows))

    def close(self) -> None:
        """Releases the file. The next use opens it again."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _attempt(self, action: Callable[[sqlite3.Connection], T], retry: bool = True) -> T | None:
        if not self._usable:
            return None
        try:
            with self._connect() as database:
                return action(database)
        except (sqlite3.Error, OSError) as error:
            self.close()
            damaged = type(error) is sqlite3.DatabaseError  # Its subclasses mean busy or full.
            if damaged and retry:
                with contextlib.suppress(OSError):
                    self._path.unlink()
                return self._attempt(action, retry=False)
            self._usable = False
            notice(
                f"Cannot keep embeddings in {self._path.parent} ({error}), so the next run will "
                "compute them again. Set ANYWAY_CACHE_DIR to a folder that you can write to."
            )
            return None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=60)
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, value BLOB NOT NULL)"
            )
        return self._connection
