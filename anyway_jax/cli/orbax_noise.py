"""Keeps Orbax from burying our message on a failed or damaged checkpoint under its tracebacks."""

import functools
import logging
import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from absl import logging as absl_logging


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
