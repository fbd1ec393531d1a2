"""Process-wide settings that make a CPU faster. Only the command line applies them.

Each one gives way to the user's own choice in the environment.
"""

import contextlib
import ctypes
import os
import platform

import jax

# Every device holds a copy of the training data, and the usual meta-batch has four tasks.
_MOST_CPU_DEVICES = 4

# The numbers are from glibc's malloc.h.
_NEVER_TRIM, _NEVER_MMAP, _ONE_ARENA = (-1, -1), (-4, 0), (-8, 1)


def tune_process() -> None:
    """Applies all the settings. Call it before JAX starts its backend."""
    keep_freed_memory()
    _one_device_per_core()


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks, which each update would then fault in again."""
    chosen = any(name.startswith("MALLOC_") for name in os.environ)
    chosen |= "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "")
    if chosen or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # Only the main arena can hold a block above 64 MB; another thread's would still be mapped.
    for parameter, value in (_NEVER_TRIM, _NEVER_MMAP, _ONE_ARENA):
        libc.mallopt(parameter, value)


def _one_device_per_core() -> None:
    """Lets each core work on tasks of its own, since one task's products are too small to share."""
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices > 0 or "xla_force_host_platform_device_count" in flags:
        return
    # If the backend has started, as it may have in a notebook, its devices stay as they are.
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", min(_usable_cores(), _MOST_CPU_DEVICES))


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
