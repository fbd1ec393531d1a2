"""The keyword lists of an XMP packet. All else in it is kept.

A `/` in a keyword becomes `-` in digiKam's list, and so does a `|` in Lightroom's.
"""

import re
from collections.abc import Iterable
from typing import Any

from lxml import etree

from anyway_jax.photos.filing.keywords import NAMESPACE, Keyword, NotXmpError

_SPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "anyway": NAMESPACE,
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


def keywords_in(content: bytes) -> list[Keyword]:
    """Those that we did not add. Like all functions here, it may raise `NotXmpError`."""
    rdf = _parse(content)
    ours = _texts(rdf, _OURS)
    return [
        tuple(text.split(level)) if level else (text,)
        for name, (_, level) in _LISTS.items()
        for text in _texts(rdf, name)
        if text.strip() and f"{name}={text}" not in ours
    ]


def has_our_keyword(content: bytes) -> bool:
    """Whether `with_keyword` has added one."""
    return bool(_texts(_parse(content), _OURS))


def with_keyword(content: bytes, keyword: str | None, others: Iterable[Keyword] = ()) -> bytes:
    """The packet with this keyword in place of our earlier one. If it has it, the same bytes.

    Programs read only the list that they prefer, and prefer a sidecar to its photo. So with our
    keyword, each list also gets the user's: those of the other lists, and the `others`.
    """
    rdf, theirs = _parse(content), [*keywords_in(content), *others] if keyword else []
    before = {name: _texts(rdf, name) for name in (*_LISTS, _OURS)}
    after: dict[str, list[str]] = {_OURS: []}
    for name, (_, level) in _LISTS.items():
        kept = [text for text in before[name] if f"{name}={text}" not in before[_OURS]]
        after[name] = _completed(kept, theirs, level)
        if keyword and (ours := _spelt((keyword,), level)) not in after[name]:
            after[name].append(ours)
            after[_OURS].append(f"{name}={ours}")
    if all(set(after[name]) == set(before[name]) for name in before):
        return content
    for name in before:
        _set_list(rdf, name, after[name])
    return etree.tostring(rdf.getroottree(), encoding="utf-8") + b"\n"


def _completed(texts: list[str], keywords: list[Keyword], level: str) -> list[str]:
    """A flat list names a keyword by its last level. In a tree, a flat one may be at any level."""

    def alike(levels: Iterable[str]) -> Keyword:
        return tuple(re.sub("[/|]", "-", _NOT_IN_XML.sub(" ", one)).strip() for one in levels)

    texts = list(texts)
    have = {alike(text.split(level) if level else [text]) for text in texts}
    for keyword in sorted(keywords, key=lambda one: len(one) == 1):
        wanted = keyword if level else keyword[-1:]
        flat = len(wanted) == 1 and any(alike(wanted)[0] in levels for levels in have)
        if any(alike(wanted)) and alike(wanted) not in have and not flat:
            have.add(alike(wanted))
            texts.append(_spelt(wanted, level))
    return texts


def _spelt(keyword: Keyword, level: str) -> str:
    levels = (one.replace(level, "-") if level else one for one in keyword)
    return _NOT_IN_XML.sub(" ", level.join(levels))


def _parse(content: bytes) -> Any:
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(content if content.strip() else _EMPTY, parser)
    except etree.XMLSyntaxError as error:
        raise NotXmpError(error.msg) from None
    rdf = next(root.iter(_tag("rdf:RDF")), None)
    if rdf is None:
        raise NotXmpError("it has no rdf:RDF element")
    for holder in rdf.iterfind("rdf:Description", _SPACES):
        for name in (*_LISTS, _OURS):  # A lone value, as an attribute or as text, becomes a list.
            if _tag(name) in holder.attrib:
                etree.SubElement(holder, _tag(name)).text = holder.attrib.pop(_tag(name))
            for element in holder.iterfind(name, _SPACES):
                if element.find("*") is None:
                    value, element.text = (element.text or "").strip(), None
                    container = etree.SubElement(element, _container_tag(name))
                    if value:
                        etree.SubElement(container, _tag("rdf:li")).text = value
    return rdf


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{_SPACES[prefix]}}}{local}"


def _container_tag(name: str) -> str:
    return _tag(f"rdf:{_LISTS.get(name, ('Bag',))[0]}")


def _containers(rdf: Any, name: str) -> list[Any]:
    """A value with qualifiers lies deeper, in `rdf:value`."""
    path = f"rdf:Description/{name}"
    array = "*[self::rdf:Bag or self::rdf:Seq or self::rdf:Alt]"
    return rdf.xpath(f"{path}/{array} | {path}//rdf:value/{array}", namespaces=_SPACES)


def _items(rdf: Any, name: str) -> list[tuple[Any, str]]:
    def text(item: Any) -> str:
        values = item.xpath(".//rdf:value | .//@rdf:value", namespaces=_SPACES) or [item]
        return str(values[0] if isinstance(values[0], str) else values[0].xpath("string()"))

    items = (item for one in _containers(rdf, name) for item in one.iterfind("rdf:li", _SPACES))
    return [(item, text(item)) for item in items]


def _texts(rdf: Any, name: str) -> list[str]:
    return [text for _, text in _items(rdf, name)]


def _set_list(rdf: Any, name: str, texts: list[str]) -> None:
    for item, text in _items(rdf, name):
        if text not in texts:
            item.getparent().remove(item)
    if not texts:  # Some programs would read an empty list as a blank keyword.
        for element in rdf.findall(f"rdf:Description/{name}", _SPACES):
            element.getparent().remove(element)
        return
    present = _texts(rdf, name)
    container = (_containers(rdf, name) or [_new_list(rdf, name)])[0]
    for text in texts:
        if text not in present:
            etree.SubElement(container, _tag("rdf:li")).text = text


def _new_list(rdf: Any, name: str) -> Any:
    first, about = rdf.find("rdf:Description", _SPACES), _tag("rdf:about")
    attributes = {about: "" if first is None else first.get(about, "")}  # All name one subject.
    prefix = name.partition(":")[0]
    holder = etree.SubElement(rdf, _tag("rdf:Description"), attributes, {prefix: _SPACES[prefix]})
    holder.tail = "\n"
    return etree.SubElement(etree.SubElement(holder, _tag(name)), _container_tag(name))
