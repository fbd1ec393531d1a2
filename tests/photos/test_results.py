"""Sorted folders, keyword sidecars, another reject rate, and the score on a labelled folder."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from anyway_jax.photos.embedding.images import file_key
from anyway_jax.photos.outputs.sorted_folders import write_folders
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.photos.outputs.xmp import write_sidecars
from tests import tiny
from tests.photos.browser import missing_program
from tests.photos.commands import FIT, PREDICT, rows_of
from tests.photos.pictures import save_pictures

DARKTABLE = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="XMP Core 4.4.0-Exiv2">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Rating="4" xmp:Label="two&#xA;lines" {}>{}
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""
HOLIDAY = "<dc:subject><rdf:Bag><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject>"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(name, label, group=None):
    path = Path("pile", name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    plain = {"confidence": 1.0, "second": None, "label_next": None, "known": group is None}
    return SortedPhoto(path=path, key=file_key(path, name), label=label, group=group, **plain)


def files(root="out"):
    return {p.as_posix(): text for p, text in tiny.contents(Path(root)).items() if p.name[0] != "."}


def exiftool(path, *changes):
    if not shutil.which("exiftool"):
        missing_program("exiftool")
    if changes:
        return subprocess.run(["exiftool", "-q", "-overwrite_original", *changes, path], check=True)
    return json.loads(subprocess.check_output(["exiftool", "-json", "-validate", "-all", path]))[0]


def test_folders_hold_every_photo_under_a_safe_name_and_replace_nothing():
    photos = [photo("a/1.jpg", "cat"), photo("b/1.jpg", "cat"), photo("2.jpg", "Cat")]
    photos += [photo("3.jpg", "../up"), photo("4.jpg", "_unknown"), photo("5.jpg", "x", group=1)]
    photos += [photo("6.jpg", "x", group=0), photo("7.jpg", "x", group=0)]
    for name in ("pile/b/1.CR2", "pile/b/1.xmp", "out/Cat/2.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    before = files("pile")
    assert write_folders(Path("out"), photos).made == 10
    assert files() == {
        "cat (2)/1.jpg": b"a/1.jpg",
        "cat (2)/1 (2).jpg": b"b/1.jpg",
        "cat (2)/1 (2).CR2": b"pile/b/1.CR2",
        "cat (2)/1 (2).xmp": b"pile/b/1.xmp",
        "Cat/2.jpg": b"out/Cat/2.jpg",
        "Cat/2 (2).jpg": b"2.jpg",
        "_up/3.jpg": b"3.jpg",
        "_unknown (2)/4.jpg": b"4.jpg",
        "_unknown/5.jpg": b"5.jpg",
        "_unknown/group 0/6.jpg": b"6.jpg",
        "_unknown/group 0/7.jpg": b"7.jpg",
    }
    again = write_folders(Path("out"), photos)
    assert (again.made, again.unchanged, again.removed, files("pile")) == (0, 10, 0, before)


@pytest.mark.parametrize("link", [False, True])
def test_a_second_run_moves_only_copies_that_can_be_made_again(link):
    first = [photo(f"{name}.jpg", "cat") for name in ("moved", "edited", "gone", "reused")]
    write_sidecars(first[:1])
    write_folders(Path("out"), first, link=link)
    assert Path("out/cat/moved.jpg").is_symlink() == link
    Path("out/cat/edited.jpg").unlink()
    Path("out/cat/edited.jpg").write_text("retouched")
    if not link:
        Path("pile/gone.jpg").unlink()
        Path("pile/reused.jpg").write_text("another photo")
    second = [photo("moved.jpg", "dog"), photo("edited.jpg", "dog"), photo("reused.jpg", "cat")]
    write_sidecars(second[:1])
    assert write_folders(Path("out"), second, link=link).removed == 2
    found = files()
    assert b"dog" in found.pop("dog/moved.jpg.xmp")
    assert found == {
        "dog/moved.jpg": b"moved.jpg",
        "dog/edited.jpg": b"edited.jpg",
        "cat/edited.jpg": b"retouched",
        "cat/gone.jpg": b"gone.jpg",
        "cat/reused.jpg": b"reused.jpg",
        **({} if link else {"cat/reused (2).jpg": b"another photo"}),
    }


def test_exiftool_reads_the_keywords_of_a_photo_and_its_raw_file():
    photos = [photo("1.jpg", "AC/DC | <é> & 猫"), photo("2.jpg", "x", group=0)]
    Path("pile/1.NEF").write_text("raw")
    assert write_sidecars(photos).made == 2 and write_sidecars(photos).unchanged == 2
    assert not Path("pile/2.jpg.xmp").exists()
    for name in ("pile/1.jpg.xmp", "pile/1.NEF.xmp"):
        found = exiftool(name)
        assert found["Validate"] == "OK" and found["Subject"] == "AC/DC | <é> & 猫"
        assert found["TagsList"] == "AC-DC | <é> & 猫"
        assert found["HierarchicalSubject"] == "AC/DC - <é> & 猫"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("1.jpg.xmp", DARKTABLE.format("", HOLIDAY).encode()),
        ("1.jpg.XMP", DARKTABLE.format('dc:subject="holiday"', "").encode("utf-8-sig")),
        ("1.xmp", DARKTABLE.format("", HOLIDAY).replace("UTF-8", "UTF-16").encode("utf-16")),
    ],
)
def test_a_sidecar_keeps_all_but_our_earlier_keyword(name, content):
    photo("1.jpg", "")
    Path("pile", name).write_bytes(content)
    own = Path("pile", name.replace("1.xmp", "1.jpg.xmp"))
    for label, group, keywords in (
        ("cat", None, ["holiday", "cat"]),
        ("dog", None, ["holiday", "dog"]),
        ("holiday", None, "holiday"),
        ("cat", 0, "holiday"),
    ):
        assert not write_sidecars([photo("1.jpg", label, group)]).problems
        found = exiftool(own)
        assert (found["Rating"], found["Label"], found["Subject"]) == (4, "two\nlines", keywords)
        exiftool(own, "-Title=saved by another program")
    assert not found.get("TagsList")


def test_predict_writes_folders_and_sidecars_and_reports_a_broken_one(command):
    command(FIT)
    broken = Path("pile/day 1/más/0-20.PNG.xmp")
    broken.write_text("<unclosed>")
    line = "predict pile --model=m --folders=pile/sorted --xmp"
    status, text = command(line)
    assert status == 1 and "0-20.PNG.xmp is no XMP file" in text
    assert broken.read_text() == "<unclosed>"
    broken.unlink()
    status, text = command(line)
    assert status == 0 and "18 known and 6 unknown" in text  # The copies are no part of the pile.
    assert len(list(Path("pile/sorted/Dog").glob("2-*.PNG*"))) == 12
    assert "holds photos that are being sorted" in command(f"{PREDICT} --folders=pile")[1]


def test_predict_takes_another_reject_rate_and_leaves_the_model_alone(command):
    command(FIT)
    before, counts = Path("m").read_bytes(), []
    for rate in (0, 0.05, 0.6):
        assert command(f"{PREDICT} --reject-rate={rate}")[0] == 0
        rows = sorted(rows_of("out.csv"), key=lambda row: float(row["familiarity"]))
        known = [row["known"] == "true" for row in rows]
        assert known == sorted(known)
        counts.append(sum(known))
    assert counts[0] == 24 > counts[1] > counts[2] and Path("m").read_bytes() == before


def test_a_model_is_scored_on_photos_that_it_has_not_learned(command, monkeypatch):
    monkeypatch.setattr("anyway_jax.cli.score.start_devices", lambda flags: None)
    command(FIT)
    status, text = command("score labelled --model=m")
    assert status == 2 and "has learned the label of every photo" in text
    save_pictures(Path("test/dog"), 2, range(5, 10))
    save_pictures(Path("test/dog"), 0, [30])
    save_pictures(Path("test/new"), 3, range(4))
    text = command("score test --model=m")[1]
    assert "model's classes: 75.0% of 4 (95% interval 30.1% to 95.4%)" in text
    assert "other classes, called unknown: 100.0% of 4" in text and "Dog taken for 2: 1" in text
