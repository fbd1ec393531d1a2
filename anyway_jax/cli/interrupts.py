"""Ctrl-C that works while XLA compiles or computes, when Python runs none of its handlers."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

INTERRUPTED = "Interrupted.", 128 + signal.SIGINT
"""The message and the exit status."""

_PATIENCE_SECONDS = 2.0


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """A second Ctrl-C ends the process if the block does not end soon by itself.

    That is as safe as a kill, which every stored file survives.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    ended = threading.Event()
    reading, writing = socket.socketpair()
    writing.setblocking(False)
    # The interpreter writes each signal's number there at once, whatever the main thread does.
    previous = signal.set_wakeup_fd(writing.fileno())
    threading.Thread(target=_watch, args=(reading, ended), daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(previous)
        writing.close()


def _watch(signals: socket.socket, ended: threading.Event) -> None:
    def is_ignored() -> bool:
        while number := signals.recv(1):
            if number[0] == signal.SIGINT:
                return not ended.wait(_PATIENCE_SECONDS)
        return False

    with signals:
        if is_ignored():
            print("Stopping. Press Ctrl-C again to stop at once.", file=sys.stderr, flush=True)
            if is_ignored():
                print(INTERRUPTED[0], file=sys.stderr, flush=True)
                os._exit(INTERRUPTED[1])
