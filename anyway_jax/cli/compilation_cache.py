"""JAX's cache of compiled programs: where it is, and how it heals."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from anyway_jax import atomic, locations
from anyway_jax.progress import notice

_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)': (.*)"


def cache_compilations() -> None:
    """Keeps compiled programs under ANYWAY_CACHE_DIR, unless the user has told JAX of a place."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not folder:
        folder = str(locations.cache_dir() / "compiled")
        atomic.require_writable(Path(folder), "the cache (ANYWAY_CACHE_DIR)")
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = functools.partial(_heal, Path(folder), set(), warnings.showwarning)


def _heal(
    folder: Path, told: set[str], show: Callable[..., None], message: Any, *rest: Any
) -> None:
    """Removes the entries that a warning is about, so that JAX writes them again.

    A kill or a full disk leaves half an entry, which JAX warns of in every run but never replaces.
    """
    if not (trouble := re.match(_TROUBLE, str(message))):
        show(message, *rest)
        return
    action, program, cause = trouble.groups()
    for entry in folder.glob(f"{program}-*cache"):
        with contextlib.suppress(OSError):
            entry.unlink()
    if action not in told:
        told.add(action)
        notice(
            f"A compiled program in {folder} is damaged: compiling it again."
            if action == "reading"
            else f"Warning: compiled programs cannot be kept in {folder} ({cause})."
        )
