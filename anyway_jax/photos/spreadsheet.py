"""CSV as spreadsheets save it, and as they open it."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from anyway_jax import atomic
from anyway_jax.datasets.tables.sheets import decode
from anyway_jax.datasets.tables.sheets import split_rows as split_rows
from anyway_jax.datasets.tables.table import table_bytes

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NOT_TEXT = re.compile(
    rf"""'*(?:
        [-=+@＝＋－＠\s].*                             # a formula, or a space that would be trimmed
      | 0\d+ | \d*\.\d*0 | [\d.]+e[-+]?\d+ | \d{{12,}} # a number that would be spelt otherwise
      | \.\d+ | \d+\. | \d+(?:,\d+)+ | \([\d.,]+\) | [$€£][\d.,]+ | [\d.,]+\ ?[%€]
      | \d+(?:[-/:]\d+)+ | \d+\.\d+\.\d+ | true | false  # a date, a time or a truth value
      | {_MONTH}[-/\ ]?\d+(?:,?\ \d+)? | \d+[-/\ ]?{_MONTH}(?:[-/\ ]\d+)? | \d+(?::\d+)*\ [ap]m
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def as_text(name: str) -> str:
    """Puts an apostrophe before a name that a spreadsheet would run or rewrite."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def from_text(cell: str) -> str:
    """Undoes `as_text`, whether or not the spreadsheet has kept the apostrophe."""
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell) else cell


def _with_bytes_escaped(text: str) -> str:
    """Spells the bytes of a file name that is not UTF-8 as a URL does, which the reader undoes."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:X}", text)


def migrated(content: bytes) -> bytes:
    """Earlier prediction tables have such bytes as they are, amid UTF-8 with a byte order mark."""
    if not content.startswith(codecs.BOM_UTF8):
        return content
    return _with_bytes_escaped(content.decode(errors="surrogateescape")).encode()


def write_rows(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Replaces `path` with a CSV in UTF-8. Excel needs a byte order mark for all but ASCII."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    text = _with_bytes_escaped(buffer.getvalue())
    with atomic.replacing(path) as scratch:
        scratch.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def read_text(path: Path) -> tuple[str, bool]:
    """A file's text, and whether it was taken for Windows-1252, not being Unicode."""
    text, encoding = decode(table_bytes(path), str(path))
    return text, encoding == "cp1252"
