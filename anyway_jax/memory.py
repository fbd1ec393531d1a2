"""Refusing a program that cannot fit in memory before it runs."""

from typing import Any

import jax
import psutil
from jax.sharding import Mesh

from anyway_jax.errors import InputError


class TooLargeError(InputError):
    """A compiled program that needs more memory than a device has."""


def device_memory(mesh: Mesh) -> int:
    """The bytes that one device can hold. A host's CPU devices share its memory."""
    device = mesh.local_devices[0]
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return int(limit or psutil.virtual_memory().total // len(mesh.local_devices))


def needed_memory(program: jax.stages.Compiled) -> int:
    """XLA's estimate of one device's peak, in bytes; 0 where the platform gives none."""
    report: Any = program.memory_analysis()
    if report is None:
        return 0
    held = report.argument_size_in_bytes + report.output_size_in_bytes - report.alias_size_in_bytes
    return int(held + report.temp_size_in_bytes)


def require_fit(program: jax.stages.Compiled, mesh: Mesh, what: str, remedy: str) -> None:
    """Raises `TooLargeError`, with the estimate and the remedy, if the program cannot fit."""
    needed, limit = needed_memory(program), device_memory(mesh)
    if needed > limit:
        raise TooLargeError(
            f"{what} needs about {needed / 1e9:.3g} GB of memory, "
            f"but a device has {limit / 1e9:.3g} GB. {remedy}"
        )
