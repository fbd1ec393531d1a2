"""Where data sets and caches live."""

import os
from pathlib import Path

import platformdirs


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
