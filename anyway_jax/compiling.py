"""Compiling several programs side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from anyway_jax.progress import progress

_MOST_THREADS = 4  # Each takes a few hundred MB.

LIGHTLY = {"xla_backend_optimization_level": 1}
"""For programs that only draw episodes. They compile in a third of the time, and run as fast."""


def compiling_threads() -> ThreadPoolExecutor:
    """As many as the cores and the memory allow."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS), "compile")


def compiled(lowered: jax.stages.Lowered) -> jax.stages.Compiled | None:
    """The program, or None if it needs too much memory, which a TPU finds while it compiles."""
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None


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
