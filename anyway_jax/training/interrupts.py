"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from anyway_jax.errors import RunError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(RunError):
    """A run that was asked to stop, and saved first."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes.")
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Yields the list of signals received. A second Ctrl-C interrupts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in _SIGNALS}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
