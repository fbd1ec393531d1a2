"""How a command ends: the one place where a failure becomes a short message and an exit status."""

import contextlib
import functools
import logging
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from absl import flags as absl_flags
from absl import logging as absl_logging

from anyway_jax.errors import REMEDIES, InputError, RunError
from anyway_jax.progress import Forgiving

_MISTAKE, _FAILURE, _SIGNALLED = 2, 1, 128
_SIGPIPE = 13  # Windows has no such signal.

_INTERRUPTED = "Interrupted.", 128 + signal.SIGINT
"""The message and the exit status."""

_PATIENCE_SECONDS = 2.0


def status_of(command: Callable[[], None]) -> int:
    """Runs a command to its end, whatever becomes of its output, and returns the exit status."""
    with (
        _forgiving(sys.stderr, contextlib.redirect_stderr),
        _forgiving(sys.stdout, contextlib.redirect_stdout) as output,
    ):
        try:
            with _interruptible():
                command()
        except (Exception, KeyboardInterrupt) as error:
            return _fail(error)
        output.flush()
        return 0 if output.failure is None else _lost_output(output.failure)


@contextlib.contextmanager
def _forgiving(stream: IO[str] | None, redirect: Callable[[Any], Any]) -> Iterator[Forgiving]:
    """The stream is None if the shell has closed it, as `>&-` does."""
    with Path(os.devnull).open("w") as nowhere, redirect(Forgiving(stream or nowhere)) as guarded:
        try:
            yield guarded
        finally:
            guarded.flush()
            if guarded.failure is not None:
                # Python flushes once more as it exits, and would complain of the unwritten rest.
                with contextlib.suppress(OSError):
                    os.dup2(nowhere.fileno(), guarded.fileno())


def _lost_output(error: OSError) -> int:
    print(
        f"The work is done, but its output could not all be printed: {error.strerror}.",
        file=sys.stderr,
    )
    return _SIGNALLED + _SIGPIPE if isinstance(error, BrokenPipeError) else _FAILURE


def _fail(error: BaseException) -> int:
    if isinstance(error, RunError) and (number := getattr(error, "signal_number", None)):
        print(error, file=sys.stderr)  # All processes stopped together, so they can exit in order.
        return _SIGNALLED + number
    explained = _explain(error)
    if explained is None and not _is_distributed():
        raise error
    hint = "This process of the job failed, or lost another one. The same commands resume."
    message, status = explained or (f"{traceback.format_exc()}Error: {hint}", _FAILURE)
    print(message, file=sys.stderr, flush=True)
    if _is_distributed():
        # An orderly exit would wait for the other processes, which are waiting for this one.
        os._exit(status)
    return status


def _explain(error: BaseException) -> tuple[str, int] | None:
    """None for what must be a bug, ours or in the user's own code, and so needs its traceback."""
    match error:
        case InputError() | absl_flags.Error():
            return f"Error: {error}", _MISTAKE
        case RunError():
            return f"Error: {error}", _FAILURE
        case KeyboardInterrupt():
            return _INTERRUPTED
        case _ if isinstance(error, MemoryError) or _is_device_full(error):
            return "Error: Out of memory. Use smaller settings, or free some memory.", _FAILURE
        case OSError() if error.errno in REMEDIES:
            where = f": {error.filename}" if error.filename else ""
            return f"Error: {error.strerror}{where}. {REMEDIES[error.errno]}", _FAILURE
        case UnicodeEncodeError() if error.encoding == sys.getfilesystemencoding() != "utf-8":
            return (
                f"Error: This locale's encoding, {error.encoding}, cannot spell "
                f"{error.object[max(error.start - 60, 0) : error.end + 60]!r}. Set PYTHONUTF8=1.",
                _MISTAKE,
            )
    return None


def _is_device_full(error: BaseException) -> bool:
    """XLA tells it only in words, and the type of its error varies."""
    return str(error).startswith("RESOURCE_EXHAUSTED: Out of memory")


def _is_distributed() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def silence_orbax() -> None:
    """Orbax raises its first failure, and logs one more for each array and thread.

    Some of those come after its call has returned, so this lasts for the whole process.
    """
    absl_logging.get_absl_logger().addFilter(_is_from_elsewhere)
    logging.getLogger("asyncio").addFilter(_is_no_abandoned_task)
    sys.unraisablehook = functools.partial(_unless_too_late, sys.unraisablehook)


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    return "orbax" not in PurePath(record.pathname).parts


def _is_no_abandoned_task(record: logging.LogRecord) -> bool:
    return "exception was never retrieved" not in record.getMessage()


def _unless_too_late(show: Callable[[Any], object], unraisable: Any) -> None:
    """TensorStore reports on its other reads and writes to a loop that the first failure ended."""
    if str(unraisable.exc_value) != "Event loop is closed":
        show(unraisable)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """A second Ctrl-C ends the process if the block does not end soon by itself.

    Python runs none of its handlers while XLA compiles or computes. Ending so is as safe as a
    kill, which every stored file survives.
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
                print(_INTERRUPTED[0], file=sys.stderr, flush=True)
                os._exit(_INTERRUPTED[1])
