"""Progress and notices, on standard error, so that standard output holds only results."""

import collections
import contextlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import IO, Any, Protocol

from rich import progress as rich_progress
from rich.console import Console


class Forgiving:
    """A text stream that drops what cannot be written, and escapes what cannot be encoded.

    Attributes:
        failure: The latest reason why text was dropped, such as a closed pipe or a full disk.
    """

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        self._attempt(self.stream.write, text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        self._attempt(self.stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.failure = error


_SECONDS_BETWEEN_LINES = 15.0


class Advance(Protocol):
    """Reports that `amount` more units are done, with an optional status beside the bar."""

    def __call__(self, amount: int = 1, status: str = "") -> None: ...


class _Console(Console):
    """Rich would end the process at a closed pipe, and with it a training that is not saved."""

    @property  # type: ignore[misc]
    def file(self) -> Any:
        return Forgiving(super().file)


_console = _Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def notice(message: str) -> None:
    """Tells the user something, above any live progress bar."""
    _console.print(message)


def silence() -> None:
    """Turns notices and progress off, for all but one process of a job."""
    _console.quiet = True


def progress(
    description: str, total: int, *, done: int = 0
) -> contextlib.AbstractContextManager[Advance]:
    """A bar with the time left on a terminal; in a log file, a line every few seconds."""
    show = _bar if _can_redraw() else _lines
    return show(description, total, done)


def _can_redraw() -> bool:
    if _console.is_jupyter:
        return importlib.util.find_spec("ipywidgets") is not None  # rich draws its bars with it
    return _console.is_terminal


class _Clock:
    """Estimates the time left from recent work, leaving out pauses such as a compilation."""

    def __init__(self, total: int, done: int) -> None:
        self.total, self.done = total, done
        self._ticked_at = time.monotonic()
        self._paces: collections.deque[float] = collections.deque(maxlen=200)

    def tick(self, amount: int) -> None:
        now = time.monotonic()
        if amount:
            self._paces.append((now - self._ticked_at) / amount)
            self.done, self._ticked_at = self.done + amount, now

    def __str__(self) -> str:
        count = f"{self.done}/{self.total}"
        if len(self._paces) < 3:
            return count
        usual = statistics.median_low(self._paces)
        pace = statistics.fmean(pace for pace in self._paces if pace <= 10 * usual)
        return f"{count}, {timedelta(seconds=round(pace * max(self.total - self.done, 0)))} left"


@contextlib.contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[Advance]:
    clock = _Clock(total, done)
    with rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(bar_width=20),
        rich_progress.TextColumn("{task.fields[status]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(description, total=total, completed=done, status=str(clock))

        def advance(amount: int = 1, status: str = "") -> None:
            clock.tick(amount)
            bar.update(task, completed=clock.done, status=f"{clock}  {status}")

        yield advance


@contextlib.contextmanager
def _lines(description: str, total: int, done: int) -> Iterator[Advance]:
    clock, printed_at = _Clock(total, done), time.monotonic()

    def advance(amount: int = 1, status: str = "") -> None:
        nonlocal printed_at
        clock.tick(amount)
        if time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            notice(f"{description}: {clock}  {status}".rstrip())
            printed_at = time.monotonic()

    yield advance
