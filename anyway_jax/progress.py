"""Progress and notices, on standard error, so that standard output holds only results."""

import contextlib
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Protocol

from rich import progress as rich_progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 15.0


class Advance(Protocol):
    """Reports that `amount` more units are done, with an optional status beside the bar."""

    def __call__(self, amount: int = 1, status: str = "") -> None: ...


_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def notice(message: str) -> None:
    """Tells the user something, above any live progress bar."""
    _console.print(message)


def progress(
    description: str, total: int, *, done: int = 0
) -> contextlib.AbstractContextManager[Advance]:
    """A bar with the time left on a terminal; in a log file, a line every few seconds."""
    show = _bar if _console.is_terminal or _console.is_jupyter else _lines
    return show(description, total, done)


@contextlib.contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[Advance]:
    with rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TimeRemainingColumn(),
        rich_progress.TextColumn("left  {task.fields[status]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=120,
    ) as bar:
        task = bar.add_task(description, total=total, completed=done, status="")

        def advance(amount: int = 1, status: str = "") -> None:
            bar.advance(task, amount)
            if status:
                bar.update(task, status=status)

        yield advance


@contextlib.contextmanager
def _lines(description: str, total: int, done: int) -> Iterator[Advance]:
    printed_at, printed_done = time.monotonic(), done

    def advance(amount: int = 1, status: str = "") -> None:
        nonlocal done, printed_at, printed_done
        done += amount
        elapsed = time.monotonic() - printed_at
        if elapsed >= _SECONDS_BETWEEN_LINES and done > printed_done:
            left = timedelta(seconds=round(elapsed * max(total - done, 0) / (done - printed_done)))
            notice(f"{description}: {done}/{total}, {left} left  {status}".rstrip())
            printed_at, printed_done = time.monotonic(), done

    yield advance
