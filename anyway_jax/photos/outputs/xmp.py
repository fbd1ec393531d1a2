"""Keyword sidecars, as digiKam, darktable and Immich read them. All else in a sidecar is kept."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from anyway_jax import atomic
from anyway_jax.errors import InputError
from anyway_jax.photos.outputs.companions import Companions, Written
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.progress import progress

_SPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "anyway": "urn:anyway-jax:xmp:1:",
}
_LISTS = {"dc:subject": ("Bag", ""), "digiKam:TagsList": ("Seq", "/")}
_LISTS |= {"lr:hierarchicalSubject": ("Bag", "|")}
"""Each list's container, and the sign that would start another level in it."""

_OURS = "anyway:added"  # What we added and where, so that the next run can take it back.
_EMPTY = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>\n'
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_SPACES["rdf"]}"/></x:xmpmeta>\n'
    '<?xpacket end="w"?>'
).encode()
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def write_sidecars(photos: Sequence[SortedPhoto]) -> Written:
    """Gives each known photo, and its RAW file, its class as a keyword. Unknown ones get none."""
    written, companions = Written(), Companions()
    with progress("Writing sidecars", len(photos)) as advance:
        for photo in photos:
            for file in (photo.path, *companions.raw_files(photo.path)):
                own, shared = companions.sidecars(file)
                try:
                    written.count(_update(own, shared, photo.label if photo.known else None))
                except OSError as error:
                    written.problems.append(f"{own}: {error.strerror}.")
                except InputError as error:
                    written.problems.append(str(error))
            advance()
    return written


def _update(own: Path, shared: Path | None, keyword: str | None) -> bool | None:
    """Whether the sidecar changed; None if there is none. A new one starts from `photo.xmp`."""
    exists = own.exists()
    if keyword is None and not exists:
        return None
    source = own if exists else shared
    old = source.read_bytes() if source else b""
    try:
        new = with_keyword(old if old.strip() else _EMPTY, keyword)
    except (etree.XMLSyntaxError, ValueError) as error:
        raise InputError(f"{source} is no XMP file, and is left as it is: {error}") from None
    if new is None and exists:
        return False
    with atomic.replacing(own.resolve()) as scratch:
        scratch.write_bytes(new or old)
        if exists:
            shutil.copymode(own, scratch)
    return True


def with_keyword(content: bytes, keyword: str | None) -> bytes | None:
    """The sidecar with this keyword in place of our earlier one; None if nothing changes."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    tree = etree.fromstring(content, parser).getroottree()
    rdf = next(tree.iter(_tag("rdf:RDF")), None)
    if rdf is None:
        raise ValueError("it has no rdf:RDF element.")
    earlier = {item.text for item in _items(rdf, _OURS)}
    added, changed = [], False
    for name, (kind, level) in _LISTS.items():
        wanted = keyword and _NOT_IN_XML.sub(" ", keyword.replace(level, "-") if level else keyword)
        for item in _items(rdf, name):
            if item.text != wanted and f"{name}={item.text}" in earlier:
                item.getparent().remove(item)
                changed = True
        is_new = wanted and wanted not in [item.text for item in _items(rdf, name)]
        if is_new:
            etree.SubElement(_container(rdf, name, kind), _tag("rdf:li")).text = wanted
            changed = True
        if is_new or f"{name}={wanted}" in earlier:
            added.append(f"{name}={wanted}")
    if not changed:
        return None
    record = _container(rdf, _OURS, "Bag")
    record.clear()
    for entry in added:
        etree.SubElement(record, _tag("rdf:li")).text = entry
    for name in (*_LISTS, _OURS):  # Some programs would read an empty list as a blank keyword.
        for element in rdf.findall(f"rdf:Description/{name}", _SPACES):
            if element.find("*/*") is None:
                element.getparent().remove(element)
    return etree.tostring(tree, encoding="utf-8") + b"\n"


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{_SPACES[prefix]}}}{local}"


def _items(rdf: Any, name: str) -> list[Any]:
    """The list's entries. A lone value, as an attribute or as text, first becomes a list."""
    holders = rdf.findall(_tag("rdf:Description"))
    for holder in (holder for holder in holders if _tag(name) in holder.attrib):
        etree.SubElement(holder, _tag(name)).text = holder.attrib.pop(_tag(name))
    for element in rdf.iterfind(f"rdf:Description/{name}", _SPACES):
        if element.find("*") is None:
            container = etree.SubElement(element, _tag(f"rdf:{_LISTS.get(name, ('Bag',))[0]}"))
            if value := (element.text or "").strip():
                etree.SubElement(container, _tag("rdf:li")).text = value
            element.text = None
    return rdf.findall(f"rdf:Description/{name}/*/rdf:li", _SPACES)


def _container(rdf: Any, name: str, kind: str) -> Any:
    found = rdf.find(f"rdf:Description/{name}/*", _SPACES)
    if found is not None:
        return found
    first, about, prefix = (
        rdf.find("rdf:Description", _SPACES),
        _tag("rdf:about"),
        name.split(":")[0],
    )
    attributes = {
        about: "" if first is None else first.get(about, "")
    }  # All must name one subject.
    holder = etree.SubElement(rdf, _tag("rdf:Description"), attributes, {prefix: _SPACES[prefix]})
    holder.tail = "\n"
    return etree.SubElement(etree.SubElement(holder, _tag(name)), _tag(f"rdf:{kind}"))
