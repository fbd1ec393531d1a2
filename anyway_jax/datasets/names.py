"""The names of files and classes: their spelling, their order, and a few of them in a message."""

import os
import unicodedata
from collections.abc import Collection
from typing import Any

import natsort

_natural_key = natsort.natsort_keygen()


def composed(name: str) -> str:
    """macOS stores accents apart from their letters; a name must not depend on that."""
    return unicodedata.normalize("NFC", name)


def clean_label(label: str) -> str:
    """A label as people mean it, or "" for none, which pandas writes as "nan" or "<NA>"."""
    # Text copied from a web page has no-break spaces, which nobody can tell from plain ones.
    text = composed(label).replace("\N{NO-BREAK SPACE}", " ").strip().strip("\ufeff\u200b ")
    return "" if text in ("nan", "NaN", "<NA>") else text


def natural_order(name: str) -> tuple[Any, str]:
    """A sort key that puts "2" before "10", and goes by code point otherwise.

    The order of classes is part of a fingerprint. natsort is shown only the ASCII characters as
    such, since it would treat the others by the Unicode tables of the running Python.
    """
    opaque = name.encode(errors="surrogatepass").decode("ascii", "surrogateescape")
    return _natural_key(opaque), name


def reading_order(name: str) -> tuple[Any, str]:
    """The same without regard to case, for lists that people read."""
    return natural_order(name.casefold()), name


def some(names: Collection[str], shown: int = 3) -> str:
    """The first few names, for a message."""
    first = sorted(names, key=natural_order)[:shown]
    return ", ".join(first) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def as_label(name: str) -> str:
    """A folder's name as text that can be stored. Bytes that are not UTF-8 count as Latin-1."""
    raw = os.fsencode(name)
    return name if raw.decode(errors="replace") == name else raw.decode("latin-1")
