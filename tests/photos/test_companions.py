"""RAW files, videos and sidecars stay with their photo in the sorted folders."""

import shutil

import pytest

from tests.photos.sorting import both_ways, files, links, photo, sort, write

pytestmark = pytest.mark.usefixtures("in_a_folder")


@both_ways
def test_the_last_copy_of_a_companion_goes_on_with_its_photo(link):
    write("pile/a.xmp", "edits"), write("pile/a.dng", "raw")
    sort([photo("a.jpg", "cat")])
    shutil.rmtree("pile")
    last = {"jpg": b"a.jpg", "xmp": b"edits", "dng": b"raw"}
    for label in ("cat", "cat", "dog"):
        sort([photo("a.jpg", label, pile="card")], link=link)
        assert files() == {f"{label}/a.{k}": v for k, v in last.items()} and not links()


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
