"""Process-wide settings for speed on a CPU. The commands, `train` and `evaluate` apply them.

Each one gives way to the user's own choice in the environment.
"""

import contextlib
import ctypes
import os
import platform

from anyway_jax import storage

# Every device holds a copy of the training data, and the usual meta-batch has four tasks.
_MOST_CPU_DEVICES = 4

HEAP_BYTES = 2**26
"""The size of the heaps that glibc gives a thread. A larger block is mapped anew for every use."""

# The numbers are from glibc's malloc.h.
_NEVER_TRIM, _NEVER_MMAP, _KEEP_HEAPS = (-1, -1), (-4, 0), (-2, HEAP_BYTES)


def tune_process() -> None:
    """Applies the settings. That of the devices counts only before JAX starts its backend."""
    tune_allocator()
    _one_device_per_core()


def tune_allocator() -> None:
    """Stops glibc from returning large blocks, which each update would then fault in again.

    Each thread keeps heaps of its own. XLA's threads allocate for every product, and in one shared
    heap they would wait for each other, the longer the more that compiling has fragmented it.
    """
    chosen = any(
        name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "MALLOC_TOP")) for name in os.environ
    )
    chosen |= "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "")
    if not chosen and platform.libc_ver()[0] == "glibc":
        for parameter, value in (_NEVER_TRIM, _NEVER_MMAP, _KEEP_HEAPS):
            ctypes.CDLL(None).mallopt(parameter, value)


def _one_device_per_core() -> None:
    """Lets each core work on tasks of its own, since one task's products are too small to share."""
    import jax  # Not above, so that the allocator can be tuned without it.

    flags = os.environ.get("XLA_FLAGS", "")
    count = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    if count > 0 or "xla_force_host_platform_device_count" in flags:
        return
    # If the backend has started, as it may have in a notebook, its devices stay as they are.
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", min(_usable_cores(), _MOST_CPU_DEVICES))


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_compilations() -> None:
    """Keeps compiled programs under ANYWAY_CACHE_DIR, unless the user has told JAX of a place.

    JAX warns of an entry that a kill or a full disk has damaged, and compiles that program again.
    """
    import jax

    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        folder = storage.cache_dir() / "compiled"
        storage.require_writable(folder, "the cache (ANYWAY_CACHE_DIR)")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
