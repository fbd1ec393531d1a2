"""The lists that pair ImageNet files with WordNet ids."""

import re

from anyway_jax.datasets.tables.sheets import decode
from anyway_jax.datasets.tables.table import names_image, parse_table
from anyway_jax.datasets.tree import Member, read_member
from anyway_jax.errors import InputError

WORDNET_ID = re.compile(r"n\d{8}")

_FILE = re.compile(r"n\d{8}[\d_]|\.(?:jpe?g|png)\b", re.IGNORECASE)


def file_key(name: str) -> str:
    """What identifies a listed file: copies differ in folders, endings and case."""
    return re.split(r"[/\\]", name)[-1].partition(".")[0].lower()


def read_image_list(member: Member) -> dict[str, str]:
    """Each listed file's key, with its class. It is empty for a list of classes alone."""
    content = read_member(member)
    text = decode(content, str(member))[0].lower()
    if not _FILE.search(text):
        if WORDNET_ID.search(text):
            return {}
        raise InputError(f"{member} lists no images and no classes. Replace it, or remove it.")
    labels: dict[str, str] = {}
    for row in parse_table(content, str(member), is_file=_is_file).rows:
        # A list may number its classes, and give the WordNet id in another column.
        cells = (cell.lower() for cell in (row.label, *row.cells.values()))
        wnid = next(filter(WORDNET_ID.fullmatch, cells), None)
        if wnid is None:
            raise InputError(
                f"Line {row.line} of {member} should hold one file name and one class, "
                "such as n0153282900000005.jpg,n01532829."
            )
        if labels.setdefault(file_key(row.path), wnid) != wnid:
            raise InputError(f"Line {row.line} of {member} gives {row.path} a second class.")
    return labels


def _is_file(cell: str) -> bool:
    return names_image(cell) or _FILE.match(file_key(cell)) is not None
