"""JAX's cache of compiled programs."""

import os

import jax

from anyway_jax import atomic, locations


def cache_compilations() -> None:
    """Keeps compiled programs under ANYWAY_CACHE_DIR, unless the user has told JAX of a place."""
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        folder = locations.cache_dir() / "compiled"
        atomic.require_writable(folder, "the cache (ANYWAY_CACHE_DIR)")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
