"""Progress and notices, on standard error, so that standard output holds only results."""

import contextlib
import importlib.util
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
_SECONDS_THAT_SET_THE_PACE = 600.0


class Advance(Protocol):
    """Reports that `amount` more units are done, with an optional status beside the bar."""

    def __call__(self, amount: int = 1, status: str = "") -> None: ...


class _Console(Console):
    """Rich would end the process at a closed pipe, and with it a training that is not saved."""

    @property  # type: ignore[misc]
    def file(self) -> Any:
        return Forgiving(super().file)


_console = _Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def inert(line: str) -> str:
    """Spells as escapes what a terminal would obey, since a file's name may hold anything."""
    return "".join(ascii(c)[1:-1] if c < " " or "\x7f" <= c < "\xa0" else c for c in line)


def notice(message: str) -> None:
    """Tells the user something, above any live progress bar."""
    _console.print("\n".join(map(inert, message.split("\n"))))


def silence() -> None:
    """Turns notices and progress off, for all but one process of a job."""
    _console.quiet = True


@contextlib.contextmanager
def progress(description: str, total: int, *, done: int = 0) -> Iterator[Advance]:
    """A bar with the time left on a terminal; in a log file, a line every few seconds."""
    bar = rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(bar_width=20),
        rich_progress.TextColumn("{task.fields[status]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=_SECONDS_THAT_SET_THE_PACE,
    )
    bar.add_task(description, total=total, completed=done, status=f"{done}/{total}")
    [task], redraws, printed_at = bar.tasks, _can_redraw(), bar.get_time()

    def advance(amount: int = 1, status: str = "") -> None:
        nonlocal printed_at
        bar.advance(task.id, amount)
        left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
        text = f"{task.completed}/{total}{left}  {status}".rstrip()
        bar.update(task.id, status=text)
        if not redraws and bar.get_time() - printed_at >= _SECONDS_BETWEEN_LINES:
            notice(f"{description}: {text}")
            printed_at = bar.get_time()

    with bar if redraws else contextlib.nullcontext():
        yield advance


def _can_redraw() -> bool:
    if _console.is_jupyter:
        return importlib.util.find_spec("ipywidgets") is not None  # rich draws its bars with it
    return _console.is_terminal
