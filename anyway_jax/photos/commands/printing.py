"""The tables and lists of the commands' reports."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from anyway_jax.datasets.names import reading_order
from anyway_jax.progress import inert


def show(lines: Iterable[str]) -> None:
    """Prints the lines. What a terminal cannot show, or would obey, is spelt as an escape."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(inert(line).encode(encoding, "backslashreplace").decode(encoding))


def columns(header: tuple[str, ...], rows: Sequence[tuple]) -> Iterator[str]:
    """A table of names in reading order, each with its numbers."""
    lines = [header, *sorted(rows, key=lambda row: reading_order(row[0]))]
    width = max(cell_len(line[0]) for line in lines)
    for name, *numbers in lines:
        cells = (f"  {cell:>{len(title)}}" for cell, title in zip(numbers, header[1:], strict=True))
        yield name + " " * (width - cell_len(name)) + "".join(cells)


def section(title: str, items: Iterable[str], count: int | None = None) -> Iterator[str]:
    """A list under its title, or nothing if it is empty. `count` is for items that share a line."""
    if listed := list(items):
        yield from ("", f"{title} ({count or len(listed):,}):", *(f"  {item}" for item in listed))
