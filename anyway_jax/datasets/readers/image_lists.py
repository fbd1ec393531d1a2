"""The CSV lists that pair ImageNet files with WordNet ids, as any program may have saved them."""

import codecs
import re

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.datasets.tree import Member, read_member
from anyway_jax.errors import InputError

WORDNET_ID = re.compile(r"n\d{8}")

# Neither kind of cell holds a space or a separator, so cells are known by their looks. That makes
# the delimiter, the quoting, the header and the order of the columns irrelevant.
_CELL = re.compile(r"""[^\s,;|"'=\ufeff\u200b]+""")


def file_key(name: str) -> str:
    """What identifies a listed file: copies differ in folders, endings and case."""
    return re.split(r"[/\\]", name)[-1].partition(".")[0].lower()


def read_image_list(member: Member) -> dict[str, str]:
    """Each listed file's key, with its class. It is empty for a list of classes alone."""
    labels: dict[str, str] = {}
    lone_classes = []
    for number, line in enumerate(_decode(read_member(member)).splitlines(), start=1):
        cells = _CELL.findall(line.lower())
        classes = [cell for cell in cells if WORDNET_ID.fullmatch(cell)]
        files = [cell for cell in cells if cell not in classes and _is_file(cell)]
        if not files:
            lone_classes += [number] if classes else []
        elif len(files) > 1 or len(classes) != 1:
            raise _bad_line(member, number)
        elif labels.setdefault(file_key(files[0]), classes[0]) != classes[0]:
            raise InputError(f"Line {number} of {member} gives {files[0]} a second class.")
    if labels and lone_classes:
        raise _bad_line(member, lone_classes[0])
    if not labels and not lone_classes:
        raise InputError(f"{member} lists no images and no classes. Replace it, or remove it.")
    return labels


def _is_file(cell: str) -> bool:
    return is_image_name(cell) or WORDNET_ID.match(file_key(cell)) is not None


def _bad_line(member: Member, number: int) -> InputError:
    return InputError(
        f"Line {number} of {member} should hold one file name and one class, "
        "such as n0153282900000005.jpg,n01532829."
    )


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    # The cells that matter are ASCII, so dropping zeros also reads UTF-16 that has no mark.
    return content.replace(b"\0", b"").decode("utf-8-sig", errors="replace")
