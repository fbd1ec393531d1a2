"""CSV as spreadsheets save it, and as they open it."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from anyway_jax import atomic
from anyway_jax.errors import InputError

DELIMITERS = ",;\t|"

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


def write_rows(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Replaces `path` with a CSV in UTF-8. Excel needs a byte order mark for all but ASCII."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    text = buffer.getvalue()
    with atomic.replacing(path) as scratch:
        # A file name that is not UTF-8 keeps its bytes, so that it can be found again.
        scratch.write_bytes(
            text.encode("ascii" if text.isascii() else "utf-8-sig", "surrogateescape")
        )


def read_text(path: Path) -> tuple[str, bool]:
    """A file's text, and whether it was guessed to be Windows-1252, not being Unicode."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    try:
        encoding = _encoding(data)
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in Unicode or Windows-1252. Give a CSV in UTF-8, or a folder."
        ) from error
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Give a CSV in UTF-8, or a folder.")
    return text, encoding == "cp1252"


def _encoding(data: bytes) -> str:
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8"
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    start = data[:200].rstrip(b"\0")
    if b"\0" in start:  # UTF-16 without a mark: the zeros are the high bytes of Latin letters.
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def split_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, with the number of its first line, and its cells trimmed."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        trimmed = [cell.strip().strip("\ufeff\u200b") for cell in cells]
        if any(trimmed):
            yield line, trimmed
        line = reader.line_num + 1
