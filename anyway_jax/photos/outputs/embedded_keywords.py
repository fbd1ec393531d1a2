"""The keywords inside a photo or a RAW file, in XMP or in IPTC's older format."""

import contextlib
import mmap
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from anyway_jax.photos.outputs.xmp import Keyword, keywords_in

# XMP packets are made to be found by scanning, and so is any format served, RAW files too.
_PACKET = re.compile(rb"<(x:x[am]pmeta|rdf:RDF)[\s>]")
_LONGEST_PACKET = 2**22
_RESOURCE = re.compile(rb"8BIM\x04\x04\x00\x00....", re.DOTALL)  # Photoshop's, for IPTC.
_IPTC_TAG = 33723
_PNG_TEXT = re.compile(rb"(?:[zi]TXt|tEXt)(?:XML:com\.adobe\.xmp|Raw profile type (?:iptc|xmp))\0")


def embedded_keywords(path: Path) -> list[Keyword]:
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
                yield from keywords_in(content[match.start() : position])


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
