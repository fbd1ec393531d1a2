"""Models without a log, and records of format 1. tests/released has files that releases wrote."""

import hashlib
import json
import os
import shutil
import zlib
from pathlib import Path

import pytest

from anyway_jax import FewShotClassifier
from tests.photos.commands import (
    CLASSES,
    FIT,
    PREDICT,
    album,
    correct,
    counts,
    editing,
    rows_of,
    write_table,
)
from tests.photos.pictures import blobs, picture, save_pictures
from tests.photos.sorting import RECORD, both_ways, files, links, photo, sort, write

pytestmark = pytest.mark.usefixtures("in_a_folder")


def as_format_2(head=None, **notes):
    """Writes the model as it was before it had a log."""
    with editing("m", version=2) as document:
        document["notes"] = notes
        document["examples"] = document.pop("photos") | {"labels": album().labels()}
        document["evidence"] = document.pop("summary") | {"bursts": [], "suspects": []}
        for part in ("settings", "evidence") if head else ():
            document[part]["head"] = head
        if document["encoder"] is None:
            document["examples"]["keys"] = [""] * len(document["examples"]["keys"])
        del document["log"]


@pytest.mark.parametrize(("old", "new"), [("bande", "looks"), ("linear", "lda")])
def test_a_heads_older_name_means_the_same_head(command, old, new):
    assert FewShotClassifier(None, head=old, reject_rate=0).fit(*blobs([0, 1], 2)).head_ == new
    assert command(f"{FIT} --head={old}")[0] == 0 and FewShotClassifier.load("m").head_ == new
    as_format_2(head=old)
    loaded = FewShotClassifier.load("m")
    assert loaded.head == loaded.head_ == new and command("fit labelled --model=m")[0] == 0


@pytest.mark.slow
def test_an_older_model_keeps_the_shipped_weights_that_it_was_made_with(command):
    command("fit labelled --encoder=variadic-omniglot-small --head=centroid --model=m")
    expected = FewShotClassifier.load("m").score_samples([picture(0, 30)])
    with editing("m") as document:
        document["encoder"]["name"] = "variadic-omniglot"
    as_format_2()
    shutil.rmtree("cache")
    assert FewShotClassifier.load("m").score_samples([picture(0, 30)]) == expected
    status, text = command(f"{PREDICT} --encoder=variadic-omniglot")
    assert status == 2 and "with the encoder variadic-omniglot-small, and" in text
    assert command(f"{PREDICT} --encoder=variadic-omniglot-small")[0] == 0


def test_an_older_model_of_embeddings_keeps_its_labels():
    x, y = blobs([0, 1], 3)
    FewShotClassifier(None, reject_rate=0).fit(x, [None, *y[1:]]).save("m")
    as_format_2()
    grown = FewShotClassifier.load("m").partial_fit(*blobs([2], 3))
    assert grown.score(*blobs([0, 1, 2], 5, seed=1)) == 1


@pytest.mark.slow
def test_an_older_model_keeps_what_its_page_had_overruled(page, command):
    command(FIT)
    command(PREDICT)
    write_table("out.csv", [dict(list(row.items())[:13]) for row in rows_of("out.csv")])
    correct("out.csv", {"3-20": "Dog", "3-21": "Dog"})
    opened = page().label("3-20", "fox").label("0-0", "fox").label("0-1", None)
    key = hashlib.sha256(opened.paths[0].read_bytes()).hexdigest()
    check = {"photos": [key], "verdicts": ["2"], "classes": CLASSES, "among": 9, "labels": 21}
    as_format_2(page={"classes": ["empty"], "regroupings": [["split", key]], "check": check})
    Path("labelled/2/0-2.png").rename("labelled/Dog/0-2.png")
    assert command("fit labelled out.csv --model=m")[0] == 0
    assert counts() == {"2": 4, CLASSES[1]: 7, "Dog": 9, "fox": 2}
    again = page("labelled")
    assert "empty" in again.classes and again.state()["check"]["rows"] == [0]


@pytest.mark.slow
def test_an_older_model_names_a_class_that_its_page_may_have_removed(page, command):
    Path("labelled/Dog").rename("Dog")  # That page kept nothing of a removed class.
    page("labelled")
    as_format_2(page={})
    Path("Dog").rename("labelled/Dog")
    save_pictures(Path("labelled/2"), 0, [50])
    assert "the label Dog was not given to labelled/Dog/2-0" in command(FIT)[1]
    assert page("labelled") and counts() == {"2": 8, CLASSES[1]: 7}
    for old, new in (("labelled/Dog", "Dog"), ("Dog", "labelled/Dog")):
        Path(old).rename(new)
        command(FIT)
    assert counts()["Dog"] == 7


def test_an_older_model_keeps_its_answers_in_a_copy_of_its_folder(page, command):
    command(f"fit {Path('labelled').absolute()} --encoder=NETWORK --model=m")
    page().do("rename", "Dog", name="hound").label("0-0", None)
    as_format_2(page={})
    shutil.copytree("labelled", "copy")
    assert "the label 2 was not given to copy/2/0-0.png" in command("fit copy --model=m")[1]
    assert counts() == {"2": 6, CLASSES[1]: 7, "hound": 7}


def test_an_older_model_keeps_its_answers_from_another_working_folder(command, monkeypatch):
    shutil.copy("labelled/2/0-2.png", "copy.png")
    Path("c.csv").write_text("path,corrected\nlabelled/2/0-0.png,Dog\ncopy.png,Dog\n", "utf-8")
    command("fit labelled c.csv --encoder=NETWORK --model=m --forget=labelled/2/0-1.png")
    as_format_2()
    Path("labelled/2/0-3.png").rename("labelled/Dog/0-3.png")
    with monkeypatch.context() as patch:
        patch.chdir("pile")
        text = command("fit ../labelled --model=../m")[1]
    assert "the label 2 was not given to ../labelled/2/0-2.png. " in text
    assert counts() == {"2": 3, CLASSES[1]: 7, "Dog": 10}


def format_1(names):
    """As the first release with folders wrote it: whatever was there, ours or not."""
    entries = {}
    for name in names:
        key = photo(Path(name).with_suffix(".jpg").name, "").key.hex()
        checksum = zlib.crc32(Path("out", name).read_bytes()) if name.endswith(".xmp") else None
        entries[name] = {"photo": key, "checksum": checksum}
    write(RECORD, json.dumps({"format": 1, "files": entries}))


@both_ways
def test_files_of_format_1_follow_their_class_and_stay_real_files(link):
    for name in ("a.jpg", "a.dng", "a.xmp"):
        write(f"out/cat/{name}", name), write(f"pile/{name}", name)
        os.utime(f"pile/{name}", (0, 0))
    format_1(files())
    Path("pile/a.xmp").unlink()
    for label in ("cat", "dog", "bird"):
        sort([photo("a.jpg", label)], link=link)
        assert files().keys() == {f"{label}/a.{end}" for end in ("jpg", "dng", "xmp")}
        assert not links() and len(list(Path("out").glob("[a-z]*"))) == 1


@pytest.mark.parametrize("label", ["cat", "dog"])
def test_an_edited_raw_file_of_format_1_is_kept_with_its_one_photo(label):
    write("pile/a.dng"), write("out/cat/a.dng", "edited")
    shutil.copy2(photo("a.jpg", label).path, "out/cat")
    format_1(files())
    for _ in range(2):
        assert "has your own changes, so pile/a.dng is not copied" in sort([photo("a.jpg", label)])
        assert files() == {f"{label}/a.jpg": b"a.jpg", f"{label}/a.dng": b"edited"}


@pytest.mark.parametrize("alone", [False, True])
def test_a_file_of_format_1_without_its_sources_time_is_the_users(alone):
    photos = [photo("ours.jpg", "dog"), photo("mine.jpg", "dog")]
    os.utime(write("out/cat/mine.jpg", "mine.jpg"), (0, 0))
    if alone:
        os.utime("pile/mine.jpg", (60, 60))
    else:
        shutil.copy2("pile/ours.jpg", "out/cat")
    format_1(files())
    sort(photos)
    assert files().keys() == {"cat/mine.jpg", "dog/mine.jpg", "dog/ours.jpg"}
