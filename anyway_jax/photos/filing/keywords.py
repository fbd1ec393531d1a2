"""What a photo's sidecars should hold, given its class and the keywords that the user gave it.

Those are read from its sidecars, and from the XMP or IPTC inside the photo and its RAW files. To be
rid of one, the user must delete it in all of those places.
"""

import contextlib
import functools
import mmap
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from anyway_jax.errors import require_extra
from anyway_jax.photos.filing.companions import RAW_ENDINGS
from anyway_jax.photos.table import SortedPhoto

Keyword = tuple[str, ...]
"""Its levels from the top, such as `("Places", "Paris")`."""

NAMESPACE = "urn:anyway-jax:xmp:1:"
"""That of our note in a sidecar, which says what we added."""

# XMP packets are made to be found by scanning, and so is any format served, RAW files too.
_PACKET = re.compile(rb"<(x:x[am]pmeta|rdf:RDF)[\s>]")
_LONGEST_PACKET = 2**22
_RESOURCE = re.compile(rb"8BIM\x04\x04\x00\x00....", re.DOTALL)  # Photoshop's, for IPTC.
_IPTC_TAG = 33723
_PNG_TEXT = re.compile(rb"(?:[zi]TXt|tEXt)(?:XML:com\.adobe\.xmp|Raw profile type (?:iptc|xmp))\0")


class NotXmpError(ValueError):
    """Content that cannot be read as XMP."""


class Sidecars:
    """Those of one photo. An unknown photo has no keyword.

    Args:
        photo: The photo and its class.
        files: It and its companions, by tail.
        add: Whether it gets the keyword. If not, only an earlier one of ours is put right.

    Attributes:
        targets: Where the sidecars that get the keyword are or would be, by tail.
    """

    def __init__(self, photo: SortedPhoto, files: dict[str, Path], *, add: bool) -> None:
        self._files, self._keyword = files, photo.label if photo.known else None
        raws = {tail: path for tail, path in files.items() if tail in RAW_ENDINGS}
        self._shots = {photo.path.suffix.lower(): photo.path} | raws
        names = {f"{tail}.xmp": f"{path.name}.xmp" for tail, path in self._shots.items()}
        if raws:  # Lightroom reads no other.
            names[".xmp"] = f"{photo.path.stem}.xmp"
        self.targets = {
            tail: files.get(tail, photo.path.with_name(name))
            for tail, name in names.items()
            if add and (photo.known or tail in files)
        }

    def start(self, tail: str) -> Path | None:
        """The file that a sidecar is made from. A new one starts as `photo.xmp`."""
        return self._files.get(tail) or self._files.get(".xmp")

    def tagged(self, tail: str, content: bytes) -> bytes:
        """The content as it should be. Raises `NotXmpError` for a target that is no XMP."""
        if tail in self.targets:
            return _xmp().with_keyword(content, self._keyword, self._keywords)
        with contextlib.suppress(NotXmpError):
            # The first test, which holds for UTF-16 too, lets other sidecars travel without lxml.
            if NAMESPACE.encode() in content.replace(b"\0", b"") and _xmp().has_our_keyword(
                content
            ):
                return _xmp().with_keyword(content, self._keyword)
        return content

    @functools.cached_property
    def _keywords(self) -> list[Keyword]:
        return list(dict.fromkeys(self._read_keywords())) if self._keyword else []

    def _read_keywords(self) -> Iterator[Keyword]:
        for tail, path in self._files.items():
            with contextlib.suppress(OSError, ValueError):  # Planning the file itself reports it.
                if tail in self._shots:
                    yield from _embedded_keywords(path)
                elif tail.endswith(".xmp"):
                    yield from _xmp().keywords_in(path.read_bytes())


def _xmp() -> ModuleType:
    require_extra("xmp", "lxml", "Changing a sidecar's keywords")
    from anyway_jax.photos.filing import xmp

    return xmp


def _embedded_keywords(path: Path) -> list[Keyword]:
    """Damaged metadata gives none. A file that cannot be read raises OSError."""
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        blocks = _png_texts(content) if content[:4] == b"\x89PNG" else [content]
        return [keyword for block in blocks for keyword in (*_in_xmp(block), *_in_iptc(block))]


def _png_texts(content: mmap.mmap) -> Iterator[bytes]:
    """A text may be compressed, and a "raw profile" is three lines of header and then hex."""
    for match in _PNG_TEXT.finditer(content):
        length = int.from_bytes(content[match.start() - 4 : match.start()])
        text, packed = content[match.end() : match.start() + 4 + length], match[0][:1] == b"z"
        with contextlib.suppress(ValueError, IndexError, zlib.error):
            if match[0][:1] == b"i":
                packed, text = text[0] == 1, text[2:].split(b"\0", 2)[2]
            elif packed:
                text = text[1:]
            text = zlib.decompressobj().decompress(text, _LONGEST_PACKET) if packed else text
            yield bytes.fromhex(text.split(b"\n", 3)[3].decode()) if b"Raw" in match[0] else text


def _in_xmp(content: bytes | mmap.mmap) -> Iterator[Keyword]:
    position = 0
    while match := _PACKET.search(content, position):
        closing, position = b"</%s>" % match[1], match.end()
        end = content.find(closing, position, position + _LONGEST_PACKET)
        if end > 0:
            position = end + len(closing)
            with contextlib.suppress(ValueError):
                yield from _xmp().keywords_in(content[match.start() : position])


def _iptc_start(content: bytes | mmap.mmap) -> list[int]:
    """A TIFF, as most RAW files are, names the place in its first directory."""
    if not (order := {b"II": "<", b"MM": ">"}.get(content[:2])):
        return [0]
    with contextlib.suppress(struct.error):
        (first,) = struct.unpack_from(f"{order}I", content, 4)
        (count,) = struct.unpack_from(f"{order}H", content, first)
        tags = struct.iter_unpack(f"{order}H6xI", content[first + 2 : first + 2 + 12 * count])
        return [place for tag, place in tags if tag == _IPTC_TAG]
    return []


def _in_iptc(content: bytes | mmap.mmap) -> Iterator[Keyword]:
    """A field is 0x1C, two numbers, a length and a value. The numbers of a keyword are 2 and 25."""
    for position in (*_iptc_start(content), *(one.end() for one in _RESOURCE.finditer(content))):
        while len(head := content[position : position + 5]) == 5 and head[0] == 0x1C:
            start, position = position + 5, position + 5 + int.from_bytes(head[3:])
            if head[1:3] == b"\x02\x19":
                value = content[start:position].rstrip(b"\0")
                try:
                    yield (value.decode(),)
                except UnicodeDecodeError:
                    yield (value.decode("cp1252", "replace"),)
