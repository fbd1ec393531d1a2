"""The errors that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in what the user gave us. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that could not go on, such as a non-finite loss or a failed save."""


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
