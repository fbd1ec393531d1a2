"""From the bytes of a CSV, a workbook or a JSON file to rows of text.

Text may be UTF-8, UTF-16 or UTF-32. Anything else is read as Windows-1252.
"""

import contextlib
import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from anyway_jax.datasets.decoding import IMAGE_ENDINGS
from anyway_jax.errors import InputError, require_extra

TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".txt")

# A table has too few words to tell one legacy code page from another, so only the commonest is
# on offer.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_DELIMITERS = ",;\t|"
_PATH_THEN_LABEL = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, sorted(IMAGE_ENDINGS)))}))\s+(.*)", re.IGNORECASE
)
_MOST_WORKBOOK_BYTES = 500_000_000

Line = tuple[int, list[str]]


class Sheet(NamedTuple):
    """One way to cut a file into cells.

    Attributes:
        lines: Each row that holds anything, with its number and its trimmed cells.
        delimiter: What parts the cells of a CSV, or "" for another kind of file.
        encoding: That of a text file, or "".
    """

    lines: Iterable[Line]
    delimiter: str = ""
    encoding: str = ""


def decode(content: bytes, name: str) -> tuple[str, str]:
    """A file's text, and its encoding: UTF-8, UTF-16 or UTF-32, or else Windows-1252."""
    import chardet

    # Old programs end a file with Ctrl-Z or with zeros, which would make it look binary.
    length = len(content.rstrip(b"\x1a\0")) or 1
    found = chardet.detect(
        content, max_bytes=length, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"  # One control character makes a short file look binary.
    with contextlib.suppress(UnicodeError):
        text = content.decode(encoding).lstrip("\ufeff").rstrip("\x1a\0")
        if "\0" not in text:
            return text, encoding
    raise InputError(f"{name} is not text in Unicode or Windows-1252. Save it as CSV UTF-8.")


def read_sheets(content: bytes, name: str) -> list[Sheet]:
    """The ways to read a file: a workbook's sheets, or a CSV under each delimiter."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook(content, name)
    text, encoding = decode(content, name)
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return [Sheet(_lines(_json_rows(text, name)), encoding=encoding)]
    sheets = [Sheet(split_rows(text, mark), mark, encoding) for mark in _DELIMITERS]
    return [*sheets, Sheet(_spaced(text), encoding=encoding)]


def split_rows(text: str, delimiter: str) -> Iterator[Line]:
    """The lines of a CSV. A row that spans several has the number of the first."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for cells in reader:
        yield from _lines([(number, cells)])
        number = reader.line_num + 1


def _spaced(text: str) -> Iterator[Line]:
    """Lists in the manner of Caffe, where a space parts a path from its label."""
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        match = _PATH_THEN_LABEL.fullmatch(line.strip())
        yield from _lines([(number, match.groups() if match else [line])])


def _lines(rows: Iterable[tuple[int, Iterable[Any]]]) -> Iterator[Line]:
    for number, values in rows:
        cells = [_cell(value).strip().strip("\ufeff\u200b") for value in values]
        if any(cells):
            yield number, cells


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def _workbook(content: bytes, name: str) -> list[Sheet]:
    require_extra("xlsx", "openpyxl", f"Reading the workbook {name}")
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as packed:
            if sum(part.file_size for part in packed.infolist()) > _MOST_WORKBOOK_BYTES:
                raise ValueError(f"it unpacks to more than {_MOST_WORKBOOK_BYTES // 10**6} MB")
        with warnings.catch_warnings(action="ignore"):  # About styles, which do not matter here.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in shown:
                sheet.reset_dimensions()  # Some programs state a size of one cell.
            return [Sheet(list(_lines(enumerate(sheet.values, start=1)))) for sheet in shown]
    except Exception as error:  # Its zip and XML parsers raise many kinds.
        raise InputError(
            f"{name} cannot be read as an .xlsx workbook ({error}). Save the sheet as CSV."
        ) from error


def _json_rows(text: str, name: str) -> list[tuple[int, list[Any]]]:
    """A header and a row for each record, numbered by its place."""
    try:
        records = _records(list(_json_values(text)))
        columns = list(dict.fromkeys(key for record in records for key in record))
        rows = [[record.get(key) for key in columns] for record in records]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{name} is not a JSON list of images and labels: {error}.") from error
    return list(enumerate([columns, *rows]))


def _json_values(text: str) -> Iterator[Any]:
    """The one value of a JSON file, or those of JSON Lines."""
    decoder, filled, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := filled.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _records(values: list[Any]) -> list[dict[str, Any]]:
    whole = values[0]
    if isinstance(whole, list):
        return whole
    if "class_roots" in whole:  # EasyFSL
        pairs = zip(whole["class_roots"], whole.get("class_names"), strict=True)
        return [{"folder": folder, "label": label} for folder, label in pairs]
    if "image_names" in whole:  # CloserLookFewShot
        names, numbers = dict(enumerate(whole.get("label_names", ()))), whole.get("image_labels")
        # Some of its scripts list a name for each image, or only those of this split.
        named = len({names.get(number) for number in numbers} - {None}) == len(set(numbers))
        pairs = zip(whole["image_names"], numbers, strict=True)
        return [{"path": path, "label": names[n] if named else n} for path, n in pairs]
    return values
