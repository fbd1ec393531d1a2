"""Compiling programs side by side, and refusing one that cannot fit in memory before it runs."""

import contextlib
import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jaxlib.utils
import psutil
from jax.sharding import Mesh

from anyway_jax import parallel
from anyway_jax.errors import InputError
from anyway_jax.progress import progress
from anyway_jax.tuning import HEAP_BYTES

_CGROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # Versions 2 and 1.
_MOST_THREADS = 4  # Each takes a few hundred MB.

LIGHTLY = {"xla_backend_optimization_level": 1}
"""For programs that only draw episodes. They compile in a third of the time, and run as fast."""


def compiling_threads() -> ThreadPoolExecutor:
    """As many as the cores and the memory allow."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "compile")


def compiled(lowered: jax.stages.Lowered) -> jax.stages.Compiled | None:
    """The program, or None if it needs too much memory, which a TPU finds while it compiles."""
    try:
        return lowered.compile(_in_small_heaps() if jax.default_backend() == "cpu" else None)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None


def _in_small_heaps() -> dict[str, Any]:
    """Cuts a program's scratch memory into blocks that the allocator keeps between calls.

    JAX's cache on disk cannot hold a program with several blocks. Those are the slow ones, which
    gain more in a few hundred calls than compiling takes.
    """
    warnings.filterwarnings("ignore", ".*Multiple temp buffer allocations")
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # JAX's default.
        jaxlib.utils.absl_set_min_log_level(2)  # XLA would warn of each array that is larger.
    return {"xla_multiheap_size_constraint_per_heap": HEAP_BYTES - 2**22}


def compile_all(
    lowerings: Sequence[Callable[[], jax.stages.Lowered]],
    what: str,
    meanwhile: Callable[[], None] = lambda: None,
) -> list[jax.stages.Compiled | None]:
    """Traces the programs in turn, and compiles each while the next ones are traced.

    Tracing stays on the caller's thread, whose JAX settings it must see. So does `meanwhile`,
    which is called instead of waiting.
    """
    threads = compiling_threads()
    try:
        with progress(f"Compiling {what}", len(lowerings)) as advance:
            pending = [threads.submit(compiled, lower()) for lower in lowerings]
            meanwhile()
            programs = []
            for future in pending:
                programs.append(future.result())
                advance()
            return programs
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


class TooLargeError(InputError):
    """A compiled program that needs more memory than a device has."""


def device_memory(mesh: Mesh) -> int:
    """The bytes that the smallest device can hold. A host's CPU devices share its memory."""
    limit = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
    return int(parallel.smallest(limit or host_memory() // len(mesh.local_devices)))


def host_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or the lower limit that a container or a scheduler has set."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := _CGROUP_LIMITS.get(controller):
                top, own = root / "sys/fs/cgroup" / controller, Path(group.lstrip("/"))
                files = [top / folder / name for folder in (own, *own.parents)]
                texts = [file.read_text().strip() for file in files if file.exists()]
                limits += [int(text) for text in texts if text.isdecimal()]
    if hasattr(psutil, "RLIMIT_AS"):  # As `ulimit -v` sets it. No limit reads as -1.
        limits += [cap for cap in psutil.Process().rlimit(psutil.RLIMIT_AS) if cap > 0]
    return min(limits)


def needed_memory(program: jax.stages.Compiled) -> int:
    """XLA's estimate of one device's peak, in bytes; 0 where the platform gives none."""
    report: Any = program.memory_analysis()
    if report is None:
        return 0
    held = report.argument_size_in_bytes + report.output_size_in_bytes - report.alias_size_in_bytes
    return int(held + report.temp_size_in_bytes)


def require_fit(
    program: jax.stages.Compiled | None, mesh: Mesh, what: str, remedy: str
) -> jax.stages.Compiled:
    """The program, or `TooLargeError` with the remedy. None was too large even to compile."""
    if program is None:
        raise TooLargeError(f"{what} needs more memory than a device has. {remedy}")
    require_bytes(needed_memory(program), what, remedy, mesh)
    return program


def require_bytes(needed: int, what: str, remedy: str, mesh: Mesh | None = None) -> None:
    """The same for a number of bytes. Without a mesh, one device has all of a host's memory."""
    mesh = parallel.mesh_for(1) if mesh is None else mesh
    limit = device_memory(mesh)
    if needed > limit:
        if parallel.is_cpu(mesh) and len(mesh.local_devices) > 1:
            remedy += " JAX_NUM_CPU_DEVICES=1 gives one device all of the memory."
        raise TooLargeError(
            f"{what} needs about {needed / 1e9:.3g} GB of memory, "
            f"but a device has {limit / 1e9:.3g} GB. {remedy}"
        )
