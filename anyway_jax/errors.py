"""The errors that the command line reports without a traceback."""

import difflib
import errno
import importlib.util
from collections.abc import Iterable

REMEDIES = {
    errno.ENOSPC: "Free some space, and run the same command again.",
    errno.EDQUOT: "Free some of your quota, and run the same command again.",
    errno.EFBIG: "Raise the limit on file sizes (ulimit -f), or choose another disk.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n).",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EISDIR: "Move that folder away, or choose another place.",
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS), "Check the permissions, or choose another place."
    ),
    **dict.fromkeys((errno.EIO, errno.ESTALE), "Check the disk, and run the same command again."),
}
"""What to do about the failures that come from the machine, not from a bug."""


class InputError(ValueError):
    """A mistake in what the user gave us. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that could not go on, such as a non-finite loss or a failed save."""


class WriteError(OSError, RunError):
    """`WriteError(errno, strerror, filename)`: the machine did not let a file be written."""

    def __str__(self) -> str:
        remedy = REMEDIES.get(self.errno or 0, "")
        return f"Could not write {self.filename}: {self.strerror}. {remedy}".rstrip()


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: it offers the nearest known names, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=3, cutoff=0.75)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def require_choice(kind: str, name: str, known: Iterable[str]) -> None:
    """Refuses a name that is not among the known ones."""
    names = tuple(known)
    if name not in names:
        raise unknown_name(kind, name, names)


def require_at_least(minimum: float, **values: float) -> None:
    """Refuses any of the named values that lies below the minimum, or is NaN."""
    for name, value in values.items():
        if not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, but is {value}.")


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Refuses `purpose`, such as "Reading a workbook", if its extra's module is not installed."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{purpose} needs {module}. Run: pip install 'anyway-jax[{extra}]'")
