"""Where data sets and caches live, and whether a place can be seen."""

import os
from pathlib import Path

import platformdirs

from anyway_jax.errors import REMEDIES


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
