"""The sorted folders: the plan, and what it may touch."""

import errno
import itertools
import json
import os
import shutil
import zlib
from pathlib import Path

import pytest
from PIL import Image

from anyway_jax.errors import InputError, WriteError
from anyway_jax.photos.folders import find_images, find_labelled
from anyway_jax.photos.outputs.delivery import Outputs
from tests.photos.commands import FIT, PREDICT
from tests.photos.pictures import picture
from tests.photos.sorting import files, killed_at, photo, sort, write

RECORD = Path("out/.anyway-jax-sorted.json")
both_ways = pytest.mark.parametrize("link", [False, True])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def links():
    return {name for name in files() if Path("out", name).is_symlink()}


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


@both_ways
def test_the_last_copy_of_a_companion_goes_on_with_its_photo(link):
    write("pile/a.xmp", "edits"), write("pile/a.dng", "raw")
    sort([photo("a.jpg", "cat")])
    shutil.rmtree("pile")
    for label in ("cat", "cat", "dog"):
        sort([photo("a.jpg", label, pile="card")], link=link)
        assert files() == {f"{label}/a.{k}": v for k, v in LAST.items()} and not links()


LAST = {"jpg": b"a.jpg", "xmp": b"edits", "dng": b"raw"}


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


def test_duplicates_share_a_copy_unless_their_companions_differ():
    for folder in "xyz":
        write(f"pile/{folder}/a.jpg", "same")
    write("pile/x/a.dng", "x"), write("pile/y/a.dng", "y")
    for label, order in (("cat", "xyz"), ("cat", "zyx"), ("dog", "xyz")):
        sort([photo(f"{folder}/a.jpg", label) for folder in order])
        names = (f"{label}/a{end}" for end in (".jpg", ".dng", " (2).jpg", " (2).dng"))
        assert files() == dict(zip(names, (b"same", b"x", b"same", b"y"), strict=True))


def test_a_sidecar_that_the_user_made_stays_with_its_photo():
    sort([photo("a.jpg", "cat")])
    write("out/cat/a.xmp", "mine"), write("pile/a.xmp")
    assert "so pile/a.xmp is not copied" in sort([photo("a.jpg", "cat")])
    assert files() == {"cat/a.jpg": b"a.jpg", "cat/a.xmp": b"mine"}
    for label in ("dog", "dog", "bird"):
        sort([photo("a.jpg", label)])
        expected = {f"{label}/a.jpg": b"a.jpg", f"{label}/a.xmp": b"mine"}
        assert files() == {"cat/a.xmp": b"mine"} | expected


@pytest.mark.parametrize("tail", [".xmp", ".dng"])
def test_an_edited_companion_moves_with_its_photo_there_and_back(tail):
    write(f"pile/a{tail}")
    sort([photo("a.jpg", "cat")])
    for old, new in (("cat", "dog"), ("dog", "cat")):
        write(f"out/{old}/a{tail}", f"rated in {old}")
        sort([photo("a.jpg", new)])
        assert files() == {f"{new}/a.jpg": b"a.jpg", f"{new}/a{tail}": f"rated in {old}".encode()}


def test_a_number_that_the_users_own_sidecar_causes_is_explained():
    sort([photo("a.jpg", "cat")])
    write("out/cat/a.xmp", "first")
    sort([photo("a.jpg", "dog")])
    write("out/dog/a.xmp", "second")
    assert "out/cat/a.xmp has no photo and does not fit a.jpg" in sort([photo("a.jpg", "cat")])
    assert files() == {"cat/a.xmp": b"first", "cat/a (2).jpg": b"a.jpg", "cat/a (2).xmp": b"second"}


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
        assert Outputs(folders=Path("out")).plan(photos, []).folders == {"volvo": 1}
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


@pytest.mark.parametrize("options", [{"folders": Path("out")}, {"xmp": True}])
def test_a_photo_that_is_gone_is_named_and_is_no_failure(options):
    photos, outputs = [photo("a.jpg", "cat"), photo("b.jpg", "cat")], Outputs(**options)
    write("pile/a.dng"), Path("pile/a.jpg").unlink()
    assert outputs.plan(photos, []).folders == ({"cat": 1} if outputs.folders else {})
    lines, complete = outputs.write(photos, {}, [])
    assert complete and "  pile/a.jpg: it is gone from the pile" in lines
    assert "  pile/a.dng: its photo is gone" in lines


def test_a_photo_does_not_take_over_the_companions_of_another():
    write("out/cat/a.xmp"), write("out/cat/b.png"), write("pile/b.dng")
    sort([photo(name, "cat") for name in ("a.jpg", "b.jpg", "c.jpg", "other/c.png")])
    assert {"a (2).jpg", "b (2).jpg", "b (2).dng", "c (2).png"} < files("out/cat").keys()


def test_a_sidecar_that_a_new_photo_shares_is_brought_up_to_date():
    write("pile/a.xmp", "first")
    sort([photo("a.png", "cat")])
    write("pile/a.xmp", "second")
    sort([photo("a.jpg", "cat"), photo("a.png", "cat")])
    assert files("out/cat") == {"a.jpg": b"a.jpg", "a.png": b"a.png", "a.xmp": b"second"}


def test_a_shared_raw_file_goes_with_each_photo():
    write("pile/a.dng")
    for first, second in (("cat", "cat"), ("cat", "dog"), ("bird", "bird")):
        sort([photo("a.jpg", first), photo("a.heic", second)])
        names = {f"{first}/a.jpg", f"{second}/a.heic", f"{first}/a.dng", f"{second}/a.dng"}
        assert files().keys() == names


@pytest.mark.parametrize(
    ("name", "companions"),
    [
        ("IMG_1.HEIC", ["IMG_1.MOV", "IMG_1.AAE", "IMG_O1.AAE", "IMG_1.MOV.xmp"]),
        ("a.b.jpg", ["a.b.jpg.json", "a.b.jpg.supplemental-metadata.json", "a.b.CR3.pp3"]),
        ("a(1).jpg", ["a.jpg(1).json", "a.jpg.supplemental-metadata(1).json"]),
        ("x" * 30 + ".jpg", ["x" * 30 + ".jpg.supplementa.json"]),
        ("x" * 50 + ".jpg", ["x" * 46 + ".json"]),
    ],
)
def test_companions_travel_and_are_found_again_under_a_number(name, companions):
    for other in (*companions, "a.xmp", "a.png.xmp", "IMG_10.MOV"):
        write(f"pile/{other}")
    sort([photo(name, "cat")])
    assert files("out/cat").keys() == {name, *companions}
    contents = set(files().values())
    write(f"out/dog/{name}", "another")
    sort([photo(name, "dog")])
    shutil.rmtree("pile")
    sort([photo(name, "bird")])
    assert set(files("out/bird").values()) == contents and len(files()) == len(contents) + 1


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
    Outputs(folders=Path("out")).write([photo("a.jpg", "dog")], {}, [])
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


def test_a_long_name_is_cut_and_one_files_trouble_stops_no_other():
    long = "é" * 124 + ".jpg"
    photos = [photo(f"{folder}/{long}", "cat") for folder in "ab"]
    photos += [photo("blocked.jpg", "dog"), photo("gone.jpg", "cat"), photo("last.jpg", "cat")]
    write("out/dog"), Path("pile/gone.jpg").unlink()
    for _ in range(2):
        text = sort(photos, xmp=True, complete=False)
        assert all(name in text for name in ("blocked.jpg", "gone.jpg", f"{long}.xmp"))
        assert len(files("out/cat", hidden=True)) == 6


def test_a_full_disk_stops_the_run_and_the_old_copy_stays(monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    sort([photo("a.jpg", "cat")])
    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(WriteError, match="Free some space"):
        sort([photo("a.jpg", "dog")])
    assert files(hidden=True) == {"cat/a.jpg": b"a.jpg"}


def test_a_photo_that_took_anothers_name_does_not_get_its_class():
    photos = [photo("a.jpg", "cat")]
    write("pile/a.jpg", "another photo")
    assert "has changed" in sort(photos, xmp=True, complete=False)
    assert not files() and files("pile").keys() == {"a.jpg"}


def test_files_that_change_during_the_run_are_left_alone():
    sort([photo("a.jpg", "cat"), photo("b.jpg", "cat")])

    def meddle(done, total):
        write("out/cat/a.jpg", "edited"), write("out/dog/b.jpg", "mine")

    photos = [photo("a.jpg", "dog"), photo("b.jpg", "dog")]
    assert not Outputs(folders=Path("out")).write(photos, {}, [], advance=meddle)[1]
    assert files("out/cat") == {"a.jpg": b"edited", "b.jpg": b"b.jpg"}
    assert files("out/dog") == {"a.jpg": b"a.jpg", "b.jpg": b"mine"}


@pytest.mark.parametrize(("link", "last"), [(False, "cat"), (False, "bird"), (True, "dog")])
def test_a_kill_at_any_step_ends_as_without_it(link, last, monkeypatch, tmp_path):
    def outcome(step):
        (tmp_path / str(step)).mkdir()
        monkeypatch.chdir(tmp_path / str(step))
        write("pile/a.dng")
        sort([photo("a.jpg", "cat")], xmp=True)
        Path("pile/a.dng").unlink()
        photos = [photo("a.jpg", "dog"), photo("b.jpg", "dog")]
        with killed_at(step) as count:
            sort(photos, xmp=True, link=link)
        sort([photo("a.jpg", last), photo("b.jpg", last)], xmp=True, link=link)
        return count[0], files(".", hidden=True), sorted(Path("out").iterdir())

    steps, *expected = outcome(10**6)
    assert steps > 30
    for step in range(steps):
        assert list(outcome(step)[1:]) == expected, step


def test_a_file_that_a_killed_run_had_only_planned_is_the_users():
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        photos = [photo("a.jpg", "cat")]
        with killed_at(step):
            sort(photos)
        if Path("out/cat/a.jpg").exists():
            break
        Path("out/cat").mkdir(parents=True, exist_ok=True)
        shutil.copy2("pile/a.jpg", "out/cat")
        sort([photo("a.jpg", "dog")])
        assert files(hidden=True).keys() == {"cat/a.jpg", "dog/a.jpg"}


def test_a_plan_writes_nothing_and_only_the_one_shown_is_carried_out():
    sort([photo("a.jpg", "cat")])
    photos = [photo("a.jpg", "dog"), photo("b.jpg", "x", group=0)]
    outputs, before = Outputs(folders=Path("out"), xmp=True), (files("."), RECORD.read_bytes())
    shown = outputs.plan(photos, ["c.mp4: not an image"]).as_json()
    assert (files("."), RECORD.read_bytes()) == before
    assert shown["folders"] == {"_unknown": 1, "dog": 1}
    assert {section["title"]: section["lines"] for section in shown["sections"]} == {
        "To copy": ["pile/a.jpg.xmp -> out/dog/a.jpg.xmp", "pile/b.jpg -> out/_unknown/b.jpg"],
        "To move": ["out/cat/a.jpg -> out/dog/a.jpg"],
        "Keywords to write": ["pile/a.jpg.xmp: dog"],
        "Left out": ["c.mp4: not an image"],
    }
    with pytest.raises(InputError, match="since the plan was shown"):
        outputs.write(photos[:1], {}, ["c.mp4: not an image"], shown=shown["id"])
    assert files(".") == before[0]
    seen = []
    more = {"shown": shown["id"], "advance": lambda *counts: seen.append(counts)}
    assert outputs.write(photos, {}, ["c.mp4: not an image"], **more)[1]
    assert seen == [(done, 5) for done in range(1, 6)]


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


@pytest.mark.parametrize("entries", [[], {"a.jpg": 1}, {"../pile/a.jpg": {"photo": "0"}}])
def test_a_damaged_record_is_refused(entries):
    write(RECORD, json.dumps({"format": 1, "files": entries}))
    with pytest.raises(InputError, match="is damaged"):
        sort([photo("a.jpg", "cat")])


def test_our_copies_are_told_from_the_users_files():
    write("out/cat/found.jpg", "found.jpg"), write("out/cat/mine.jpg")
    photos = [photo(f"{name}.jpg", "cat") for name in ("found", "ours", "edited")]
    sort([*photos, photo("1.jpg", "x", group=0), photo("2.jpg", "x", group=0)])
    write("out/cat/edited.jpg", "retouched")
    around = {path.stem for path in find_images([Path()]).images if path.parts[0] == "out"}
    assert around == {"found", "mine", "edited"} and len(find_images([Path("out")]).images) == 6
    Path("out/dog").mkdir()
    Path("out/cat/ours.jpg").rename("out/dog/ours.jpg")
    found, labels = find_labelled(Path("out"))
    expected = {"found": "cat", "mine": "cat", "ours": "dog"}
    assert dict(zip((path.stem for path in found.images), labels, strict=True)) == expected
    assert not found.skipped and "Left out 3 photos" in found.notes[1]


@both_ways
def test_a_folder_of_nothing_but_guesses_gives_no_labels(link):
    sort([photo("a.jpg", "cat"), photo("b.jpg", "dog")], link=link)
    with pytest.raises(InputError, match="guesses are no labels"):
        find_labelled(Path("out"))


def test_a_photo_that_the_user_has_filed_is_left_alone():
    photos = [photo("a.jpg", "cat"), photo("cat/mine.jpg", "dog", pile="out")]
    assert "out/cat/mine.jpg: it is in the sorted folders already" in sort(photos)
    assert files().keys() == {"cat/a.jpg", "cat/mine.jpg"}


@pytest.mark.parametrize("name", ["#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"])
def test_a_network_drives_bins_are_no_part_of_a_pile(name):
    write(f"pile/{name}/deleted.jpg"), write("pile/recycled/a.jpg")
    assert find_images([Path("pile")]).images == [Path("pile/recycled/a.jpg")]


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
