"""The sorted folders: the plan, and what it may touch."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from anyway_jax import InputError
from tests.photos.commands import FIT, PREDICT, labels, rows_of
from tests.photos.pictures import picture
from tests.photos.sorting import RECORD, both_ways, files, links, outputs, photo, sort, write

pytestmark = pytest.mark.usefixtures("in_a_folder")


def test_folders_hold_every_photo_under_a_safe_name_and_replace_nothing():
    photos = [photo("a/1.jpg", "cat"), photo("b/1.jpg", "cat"), photo("2.jpg", "Cat")]
    photos += [photo("3.jpg", "../up"), photo("4.jpg", "_unknown"), photo("5.jpg", "x", group=1)]
    photos += [photo("6.jpg", "x", group=0), photo("7.jpg", "x", group=0)]
    for name in ("pile/b/1.CR2", "pile/b/1.xmp", "out/Cat/2.jpg"):
        write(name)
    before = files("pile")
    assert "10 copied, 0 already right" in sort(photos)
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
    assert "0 copied, 10 already right." in sort(photos[::-1]) and files("pile") == before


@both_ways
def test_a_second_run_moves_our_copies_and_leaves_an_edited_one(link):
    sort([photo(f"{name}.jpg", "cat") for name in ("moved", "edited", "gone", "reused")], link=link)
    assert Path("out/cat/moved.jpg").is_symlink() == link
    Path("out/cat/edited.jpg").unlink()
    write("out/cat/edited.jpg", "retouched")
    if not link:
        Path("pile/gone.jpg").unlink()
        write("pile/reused.jpg", "another photo")
    second = [photo("moved.jpg", "dog"), photo("edited.jpg", "dog"), photo("reused.jpg", "cat")]
    assert "out/cat/edited.jpg is yours or has your changes" in sort(second, link=link)
    assert files() == {
        "dog/moved.jpg": b"moved.jpg",
        "dog/edited.jpg": b"edited.jpg",
        "cat/edited.jpg": b"retouched",
        "cat/gone.jpg": b"gone.jpg",
        "cat/reused.jpg": b"reused.jpg",
        **({} if link else {"cat/reused (2).jpg": b"another photo"}),
    }


@both_ways
def test_the_users_identical_file_is_never_moved(link):
    write("out/cat/a.jpg", "a.jpg")
    write("pile/a.dng")
    Path("out/bird").mkdir()
    for label in ("cat", "bird", "dog"):
        text = sort([photo("a.jpg", label)], link=link)
    assert files().keys() == {"cat/a.jpg", "dog/a.jpg", "dog/a.dng"} and "cat/a.jpg" not in links()
    assert "out/cat/a.jpg is yours" in text and Path("out/bird").is_dir()


def test_a_copy_that_a_newer_version_replaces_is_set_aside():
    write("pile/a.xmp", "first")
    sort([photo("a.jpg", "cat")])
    write("pile/a.xmp", "second")
    assert ".anyway-jax-replaced" in sort([photo("a.jpg", "cat")])
    assert files()["cat/a.xmp"] == b"second" and b"first" in files(hidden=True).values()
    write("card/a.xmp", "of another pile")
    sort([photo("a.jpg", "dog", pile="card")])
    assert {b"second", b"of another pile"} < set(files("out/dog").values())
    assert not Path("out/cat").exists()


@pytest.mark.parametrize("tags", [{0x4746: 5}, {0x0112: 6}])
def test_a_photo_whose_metadata_changed_is_still_one_photo(tags):
    path, exif = write("pile/a.jpg"), Image.Exif()
    picture(0, 0).save(path)
    before = path.read_bytes()
    sort([photo("a.jpg", "cat")])
    exif.update(tags)
    picture(0, 0).save(path, exif=exif)
    sort([photo("a.jpg", "dog")])
    assert files() == {"dog/a.jpg": path.read_bytes()} and before in files(hidden=True).values()
    picture(0, 1).save(path)
    sort([photo("a.jpg", "cat")])
    assert files().keys() == {"dog/a.jpg", "cat/a.jpg"}


@both_ways
@pytest.mark.parametrize(("stem", "tails"), [("a", [".jpg"]), ("b", [".jpg", ".CR2", ".jpg.xmp"])])
def test_a_photo_that_the_user_has_moved_stays_there_alone(link, stem, tails):
    write("pile/a.CR2")
    sort([photo("a.jpg", "van")], link=link, xmp=True)
    Path("out/volvo").mkdir()
    for tail in tails:
        Path(f"out/van/a{tail}").rename(f"out/volvo/{stem}{tail}")
    names = {f"volvo/{stem}{tail}" for tail in (".jpg", ".CR2", ".xmp", ".jpg.xmp", ".CR2.xmp")}
    for label in ("van", "van", "audi", "volvo"):
        photos = [photo("a.jpg", label)]
        assert outputs().plan(photos, []).folders == {"volvo": 1}
        text = sort(photos, link=link, xmp=True)
        said = f"{stem}.jpg was moved here from van, though it is sorted as {label}. To make that"
        assert files().keys() == names and (said in text) == (label != "volvo")
    assert b"volvo" in files()[f"volvo/{stem}.jpg.xmp"]
    Path(f"out/volvo/{stem}.jpg").unlink()
    sort([photo("a.jpg", "audi")], link=link, xmp=True)
    assert {name.partition("/")[0] for name in files()} == {"audi"}


def test_a_photo_that_was_moved_and_rated_is_known_by_its_pixels():
    picture(0, 0).save(write("pile/a.png"))
    sort([photo("a.png", "van")])
    Path("out/van/a.png").unlink()
    picture(0, 0).save(write("out/volvo/a.png"), dpi=(9, 9))
    assert "was moved here" in sort([photo("a.png", "van")]) and files().keys() == {"volvo/a.png"}


@pytest.mark.parametrize("other", ["#recycle/a.jpg", "inbox/a.jpg"])
def test_a_deleted_copy_is_not_found_in_a_bin_or_in_the_pile(other):
    photos = [photo("inbox/b.jpg", "van", pile="out"), photo("a.jpg", "van")]
    sort(photos)
    Path("out/van/a.jpg").rename(write(f"out/{other}"))
    assert "1 copied" in sort(photos) and "van/a.jpg" in files()


@pytest.mark.slow
def test_a_move_becomes_a_label_as_the_plan_says(command):
    command(FIT)
    line = "predict pile --model=m --folders=sorted"
    command(line)
    first, second = sorted(Path("sorted").glob("[!_.]*"))[:2]
    moved = min(first.iterdir())
    moved.rename(second / moved.name)
    before = files("sorted")
    assert "run anyway-jax fit on sorted" in command(line)[1] and files("sorted") == before
    assert command("fit sorted --model=m")[0] == 0
    status, text = command(line)
    assert status == 0 and "was moved" not in text
    assert list(Path("sorted").rglob(moved.name)) == [second / moved.name]


def test_links_and_copies_take_each_others_place_and_a_cut_copy_is_mended():
    photos = [photo("a.jpg", "cat"), photo("b.jpg", "cat")]
    sort(photos)
    assert "2 linked, 0 already right" in sort(photos, link=True) and len(links()) == 2
    assert "2 copied, 0 already right" in sort(photos) and not links()
    for rest in ("", "a.j"):
        write("out/cat/a.jpg", rest)
        assert "1 copied, 1 already right" in sort(photos) and files()["cat/a.jpg"] == b"a.jpg"


def test_a_dangling_link_is_named_or_follows_its_photo():
    sort([photo("a.jpg", "cat"), photo("b.jpg", "cat")], link=True)
    shutil.rmtree("pile")
    text = sort([photo("a.jpg", "cat", pile="moved")], link=True)
    assert "out/cat/b.jpg links to" in text and "a.jpg links" not in text
    assert files() == {"cat/a.jpg": b"a.jpg"}


def test_a_copy_that_the_pile_links_to_stays():
    sort([photo("a.jpg", "cat")])
    Path("pile/a.jpg").unlink()
    Path("pile/a.jpg").symlink_to(Path("out/cat/a.jpg").resolve())
    sort([photo("a.jpg", "dog")], link=True)
    assert Path("pile/a.jpg").read_bytes() == files()["dog/a.jpg"] == b"a.jpg"


def test_a_folder_with_two_names_loses_nothing():
    sort([photo("a.jpg", "cat")])
    Path("out/dog").symlink_to("cat")
    outputs().write([photo("a.jpg", "dog")], {}, [])
    assert Path("out/dog/a.jpg").read_bytes() == b"a.jpg"


def test_many_photos_of_one_name_are_looked_at_no_more_often_than_others(monkeypatch):
    calls, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: calls.append(a) or stat(*a, **k))

    def cost(name):
        photos = [photo(f"{n}/{name.format(n)}.jpg", "cat") for n in range(100)]
        shutil.rmtree("out", ignore_errors=True)
        calls.clear()
        sort(photos)
        RECORD.unlink()
        assert "0 copied, 100 already right" in sort(photos[::-1])
        return len(calls)

    assert cost("image") < 1.5 * cost("image{}")


def test_a_plan_writes_nothing_and_only_the_one_shown_is_carried_out():
    sort([photo("a.jpg", "cat")])
    photos = [photo("a.jpg", "dog"), photo("b.jpg", "x", group=0)]
    asked, before = outputs(xmp=True), (files("."), RECORD.read_bytes())
    shown = asked.plan(photos, ["c.mp4: not an image"]).as_json()
    assert (files("."), RECORD.read_bytes()) == before
    assert shown["folders"] == {"_unknown": 1, "dog": 1}
    assert {section["title"]: section["lines"] for section in shown["sections"]} == {
        "To copy": ["pile/a.jpg.xmp -> out/dog/a.jpg.xmp", "pile/b.jpg -> out/_unknown/b.jpg"],
        "To move": ["out/cat/a.jpg -> out/dog/a.jpg"],
        "Keywords to write": ["pile/a.jpg.xmp: dog"],
        "Left out": ["c.mp4: not an image"],
    }
    with pytest.raises(InputError, match="since the plan was shown"):
        asked.write(photos[:1], {}, ["c.mp4: not an image"], shown=shown["id"])
    assert files(".") == before[0]
    seen = []
    more = {"shown": shown["id"], "advance": lambda *counts: seen.append(counts)}
    assert asked.write(photos, {}, ["c.mp4: not an image"], **more)[1]
    assert seen == [(done, 5) for done in range(1, 6)]


@pytest.mark.parametrize("entries", [[], {"a.jpg": 1}, {"../pile/a.jpg": {"photo": "0"}}])
def test_a_damaged_record_is_refused(entries):
    write(RECORD, json.dumps({"format": 1, "files": entries}))
    with pytest.raises(InputError, match="is damaged"):
        sort([photo("a.jpg", "cat")])


def pictures(*names):
    for kind, name in enumerate(names):
        picture(kind, 0).save(write(name), "PNG")


def pile_in(command, folder):
    assert command(f"predict {folder} --model=m --out=found.csv")[0] == 0
    return [Path(row["path"]) for row in rows_of("found.csv")]


def test_our_copies_are_told_from_the_users_files(command, any_model):
    names = ("found", "ours", "edited", "1", "2")
    pictures(*(f"pile/{name}.jpg" for name in names), "out/cat/mine.jpg", "retouched.jpg")
    shutil.copy("pile/found.jpg", "out/cat")
    photos = [photo(f"{name}.jpg", "cat") for name in names[:3]]
    sort([*photos, photo("1.jpg", "x", group=0), photo("2.jpg", "x", group=0)])
    Path("retouched.jpg").replace("out/cat/edited.jpg")
    around = {path.stem for path in pile_in(command, ".") if path.parts[0] == "out"}
    assert around == {"found", "mine", "edited"} and len(pile_in(command, "out")) == 6
    Path("out/dog").mkdir()
    Path("out/cat/ours.jpg").rename("out/dog/ours.jpg")
    text = command("fit out --model=m --afresh")[1]
    assert labels() == {"found.jpg": "cat", "mine.jpg": "cat", "ours.jpg": "dog"}
    assert "Skipped" not in text and "Left out 3 photos" in text


@both_ways
def test_a_folder_of_nothing_but_guesses_gives_no_labels(link, command):
    sort([photo("a.jpg", "cat"), photo("b.jpg", "dog")], link=link)
    status, text = command("fit out --encoder=NETWORK --model=m")
    assert status == 2 and "guesses are no labels" in text


def test_a_photo_that_the_user_has_filed_is_left_alone():
    photos = [photo("a.jpg", "cat"), photo("cat/mine.jpg", "dog", pile="out")]
    assert "out/cat/mine.jpg: it is in the sorted folders already" in sort(photos)
    assert files().keys() == {"cat/a.jpg", "cat/mine.jpg"}


@pytest.mark.parametrize("name", ["#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"])
def test_a_network_drives_bins_are_no_part_of_a_pile(name, command, any_model):
    pictures(f"drive/{name}/deleted.jpg", "drive/recycled/a.jpg")
    assert pile_in(command, "drive") == [Path("drive/recycled/a.jpg")]


@pytest.mark.slow
def test_predict_shows_its_plan_and_accounts_for_every_file(command):
    command(FIT)
    others = ["broken.jpg", "alone.CR2", *(f"video {number}.mp4" for number in range(12))]
    for name in (*others, "day 1/más/0-20.MOV"):
        write(f"pile/{name}")
    line = "predict pile --model=m --folders=pile/sorted --xmp --out=new/out.csv"
    before = sorted(Path("pile").rglob("*"))
    status, text = command(f"{line} --dry-run")
    assert status == 0 and "43 to copy, 0 already right" in text
    assert all(path.name in text for path in before if path.is_file())
    assert sorted(Path("pile").rglob("*")) == before and not Path("new").exists()
    assert "43 copied" in command(line)[1]
    status, text = command(line)
    assert status == 0 and "18 known and 6 unknown" in text  # The copies are no part of the pile.
    assert "Skipped files (14)" in text and all(name in text for name in others)
    assert "holds photos that are being sorted" in command(f"{PREDICT} --folders=pile")[1]
