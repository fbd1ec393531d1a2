"""Keyword sidecars, as exiftool reads them."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import PngImagePlugin

from tests.photos.browser import missing_program
from tests.photos.pictures import picture
from tests.photos.sorting import files, outputs, photo, sort, write

DARKTABLE = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="XMP Core 4.4.0-Exiv2">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Rating="4" xmp:Label="two&#xA;lines" {}>{}
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""
HOLIDAY = "<dc:subject><rdf:Bag><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject>"
LISTS = ("Subject", "TagsList", "HierarchicalSubject")


@pytest.fixture(autouse=True)
def _pile(in_a_folder):
    Path("pile").mkdir()


def exiftool(path, *changes):
    if not shutil.which("exiftool"):
        missing_program("exiftool")
    if changes:
        return subprocess.run(["exiftool", "-q", "-overwrite_original", *changes, path], check=True)
    return json.loads(subprocess.check_output(["exiftool", "-json", "-validate", "-all", path]))[0]


def lists(path):
    found = exiftool(path)
    assert found["Validate"] == "OK"
    values = (found.get(name, []) for name in LISTS)
    return [sorted(value) if isinstance(value, list) else [value] for value in values]


def tag(*photos):
    lines, complete = outputs(None, xmp=True).write(photos, {}, [])
    assert complete, lines
    return lines[-1]


def test_a_photo_and_its_raw_file_get_the_keyword_under_each_name_that_is_read():
    photos = [photo("1.jpg", "AC/DC | <é> & 猫"), photo("2.jpg", "x", group=0)]
    write("pile/1.NEF")
    assert "3 written, 0 already" in tag(*photos) and "0 written, 3 already" in tag(*photos)
    assert not Path("pile/2.jpg.xmp").exists()
    for name in ("pile/1.jpg.xmp", "pile/1.NEF.xmp", "pile/1.xmp"):
        assert lists(name) == [["AC/DC | <é> & 猫"], ["AC-DC | <é> & 猫"], ["AC/DC - <é> & 猫"]]


QUALIFIED = '<rdf:li rdf:parseType="Resource"><rdf:value>holiday</rdf:value></rdf:li>'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("1.jpg.xmp", DARKTABLE.format("", HOLIDAY).encode()),
        ("1.jpg.XMP", DARKTABLE.format('dc:subject="holiday"', "").encode("utf-8-sig")),
        ("1.xmp", DARKTABLE.format("", HOLIDAY).replace("UTF-8", "UTF-16").encode("utf-16")),
        (
            "1.xmp",
            DARKTABLE.format("", HOLIDAY).replace("<rdf:li>holiday</rdf:li>", QUALIFIED).encode(),
        ),
    ],
)
def test_a_sidecar_keeps_all_but_our_earlier_keyword(name, content):
    write(f"pile/{name}", content)
    own = Path("pile", name.replace("1.xmp", "1.jpg.xmp"))
    for label, group, keywords in (
        ("cat", None, ["cat", "holiday"]),
        ("dog", None, ["dog", "holiday"]),
        ("holiday", None, ["holiday"]),
        ("cat", 0, ["holiday"]),
    ):
        tag(photo("1.jpg", label, group))
        found = exiftool(own)
        assert (found["Rating"], found["Label"], lists(own)) == (4, "two\nlines", [keywords] * 3)
        exiftool(own, "-Title=saved by another program")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((f"1.{end}", ["-XMP-dc:Subject=été"]) for end in ("jpg", "png", "tif", "webp", "gif")),
        *((f"1.{end}", ["-IPTC:Keywords=été"]) for end in ("jpg", "png", "tif")),
        ("1.jpg", ["-CodedCharacterSet=UTF8", "-IPTC:Keywords=été"]),
        ("1.jpg", ["-XMP-lr:HierarchicalSubject=été"]),
    ],
)
def test_every_list_has_the_keywords_inside_the_photo(name, changes):
    picture(0, 0).save(f"pile/{name}")
    exiftool(f"pile/{name}", *changes)
    tag(photo(name, "cat"))
    assert lists(f"pile/{name}.xmp") == [["cat", "été"]] * 3


def test_keywords_are_found_in_a_compressed_text_and_in_a_raw_file():
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", DARKTABLE.format("", HOLIDAY), zip=True)
    picture(0, 0).save("pile/1.png", pnginfo=texts)
    picture(0, 1).save("raw.tif")
    exiftool("raw.tif", "-Subject=coast", "-IPTC:Keywords=dusk")
    Path("raw.tif").rename("pile/1.dng")
    tag(photo("1.png", "cat"))
    assert lists("pile/1.xmp") == [["cat", "coast", "dusk", "holiday"]] * 3


def test_levels_are_carried_from_list_to_list():
    write("pile/1.jpg.xmp", DARKTABLE.format("", ""))
    exiftool("pile/1.jpg.xmp", "-TagsList=Places/Paris", "-Subject=Places", "-Subject=AC/DC")
    for label in ("dog", "cat"):
        tag(photo("1.jpg", label))
    assert lists("pile/1.jpg.xmp") == [
        ["AC/DC", "Paris", "Places", "cat"],
        ["AC-DC", "Places/Paris", "cat"],
        ["AC/DC", "Places|Paris", "cat"],
    ]


def test_a_sidecar_with_only_our_keyword_gets_the_ones_that_it_hides():
    picture(0, 0).save("pile/1.jpg")
    tag(photo("1.jpg", "cat"))
    exiftool("pile/1.jpg", "-IPTC:Keywords=holiday")
    tag(photo("1.jpg", "cat"))
    assert lists("pile/1.jpg.xmp") == [["cat", "holiday"]] * 3


@pytest.mark.parametrize("link", [False, True])
def test_no_stale_keyword_is_delivered_when_none_is_asked_for(link):
    sort([photo("1.jpg", "cat")], xmp=True, link=link)
    before = files("pile")
    sort([photo("1.jpg", "dog")], link=link)
    assert files().keys() == {"dog/1.jpg", "dog/1.jpg.xmp"} and files("pile") == before
    assert lists("out/dog/1.jpg.xmp") == [["dog"]] * 3
    assert not Path("out/.anyway-jax-replaced").exists()


def test_photos_of_two_classes_each_get_their_own_keyword_with_a_shared_raw_file():
    write("pile/1.dng")
    for label in ("cat", "dog"):
        sort([photo("1.jpg", label), photo("1.png", "cat")], xmp=True, link=True)
    assert [lists(f"out/{name}/1.xmp")[0] for name in ("cat", "dog")] == [["cat"], ["dog"]]


def test_a_linked_sidecar_does_not_follow_the_photo_that_took_its_name():
    sort([photo("1.jpg", "cat")], xmp=True, link=True)
    write("pile/1.png"), write("pile/1.dng")
    sort([photo("1.jpg", "cat")], xmp=True, link=True)
    Path("pile/1.jpg").rename("pile/2.jpg")
    sort([photo("2.jpg", "cat"), photo("1.png", "dog")], xmp=True, link=True)
    assert [lists(f"out/{name}.xmp")[0] for name in ("cat/2", "dog/1")] == [["cat"], ["dog"]]


def test_a_new_sidecar_does_not_push_aside_the_last_one_with_a_rating():
    write("pile/1.jpg.xmp", DARKTABLE.format("", ""))
    sort([photo("1.jpg", "cat")])
    Path("pile/1.jpg.xmp").unlink()
    for _ in range(2):
        sort([photo("1.jpg", "dog")], xmp=True)
        assert files().keys() == {"dog/1.jpg", "dog/1.jpg.xmp"}
        found = exiftool("out/dog/1.jpg.xmp")
        assert (found["Rating"], found["Subject"]) == (4, "dog")


@pytest.mark.parametrize("link", [False, True])
def test_the_latest_rating_follows_a_photo_there_and_back(link):
    sort([photo("1.jpg", "van")], xmp=True, link=link)
    for rating, old, new in ((3, "van", "volvo"), (5, "volvo", "van")):
        exiftool(f"out/{old}/1.jpg.xmp", f"-Rating={rating}")
        sort([photo("1.jpg", new)], xmp=True, link=link)
        assert files().keys() == {f"{new}/1.jpg", f"{new}/1.jpg.xmp"}
        found = exiftool(f"out/{new}/1.jpg.xmp")
        assert (found["Rating"], found["Subject"]) == (rating, new)


def test_a_broken_sidecar_is_named_and_left_alone_and_still_travels():
    write("pile/1.jpg.xmp", "<unclosed>")
    text = sort([photo("1.jpg", "cat"), photo("2.jpg", "cat")], xmp=True, complete=False)
    assert "1.jpg.xmp is no XMP file" in text and b"cat" in files()["cat/2.jpg.xmp"]
    assert files("pile")["1.jpg.xmp"] == files()["cat/1.jpg.xmp"] == b"<unclosed>"
