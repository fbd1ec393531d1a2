"""Subsets of ImageNet as image files: in class folders, or side by side with or without lists."""

import re
from collections.abc import Collection

from anyway_jax.datasets.names import some
from anyway_jax.datasets.readers.reader import unused_lists
from anyway_jax.datasets.selection import Request, by_class, require_classes
from anyway_jax.datasets.splitting import split_named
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


def find_images(
    request: Request, members: list[Member], classes: Collection[str]
) -> tuple[dict[str, list[Member]], list[str]]:
    """The images of each of `classes`, and notes. The published split decides, not their places."""
    labels: dict[str, str] = {}
    agreeing = []
    for member in members:
        stem, _, ending = member.name.lower().rpartition(".")
        if ending == "csv" and (split := split_named(stem)):
            listed = read_image_list(member)
            ours = {key: wnid for key, wnid in listed.items() if wnid in classes}
            labels |= ours
            if len(ours) == (len(listed) if split == request.split else 0):
                agreeing.append(member)
    by_lists = _listed(request, members, labels)
    found = by_lists or by_class(members, _class_of)
    require_classes(request, found, classes)
    return found, unused_lists(request, members, agreeing if by_lists else ())


def _listed(
    request: Request, members: list[Member], labels: dict[str, str]
) -> dict[str, list[Member]]:
    """Empty if the lists name none of the files, as when they lie beside renamed copies."""
    if not labels:
        return {}
    files = {file_key(member.name): member for member in reversed(members) if member.is_image}
    missing = labels.keys() - files.keys()
    if 0 < len(missing) < len(labels):
        raise request.refusal(f"its lists name images that it lacks ({some(missing)})")
    present = (files[key] for key in labels.keys() - missing)
    return by_class(present, lambda member: labels[file_key(member.name)])


def _class_of(member: Member) -> str | None:
    """The folder's WordNet id, or else the one with which ImageNet's file names begin."""
    for name in (*member.folder[-1:], member.name):
        if match := WORDNET_ID.match(name):
            return match[0]
    return None
