"""Finding files with the same content, which would let a query be its own support."""

import collections
import hashlib
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.datasets.tree import Member, stream_members

_SHOWN = 5


def duplicate_notes(chosen: Sequence[Member], everything: Sequence[Member]) -> list[str]:
    """Reports the `chosen` files that occur more than once in `everything`, which includes them."""
    counts = collections.Counter(member.size for member in everything)
    sizes = {member.size for member in chosen if counts[member.size] > 1}
    suspects = [member for member in everything if member.size in sizes]
    first: dict[bytes, int] = {}
    twins: dict[int, list[int]] = {}
    for index, source in stream_members(suspects):
        if (digest := _digest(source)) and (twin := first.setdefault(digest, index)) != index:
            twins.setdefault(twin, [twin]).append(index)
    ours = set(chosen) if twins else set()
    sets = [[suspects[index] for index in sorted(indices)] for indices in twins.values()]
    lines = sorted(" = ".join(map(str, files[:3])) for files in sets if ours.intersection(files))
    if not lines:
        return []
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    heading = "Exact duplicates inflate accuracy. Keep one file of each:"
    return ["\n  ".join([heading, *lines[:_SHOWN], *more])]


def _digest(source: Path | bytes) -> bytes | None:
    try:
        return hashlib.sha256(source if isinstance(source, bytes) else source.read_bytes()).digest()
    except OSError:  # Decoding reports it, if the split needs it.
        return None
