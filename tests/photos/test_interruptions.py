"""Sorting that meets a kill, a full disk, or files that change under it."""

import errno
import itertools
import shutil
from pathlib import Path

import pytest

from anyway_jax.errors import WriteError
from tests.photos.sorting import files, killed_at, outputs, photo, sort, write

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.mark.parametrize("options", [{}, {"folders": None, "xmp": True}])
def test_a_photo_that_is_gone_is_named_and_is_no_failure(options):
    photos, asked = [photo("a.jpg", "cat"), photo("b.jpg", "cat")], outputs(**options)
    write("pile/a.dng"), Path("pile/a.jpg").unlink()
    assert asked.plan(photos, []).folders == ({"cat": 1} if asked.folders else {})
    lines, complete = asked.write(photos, {}, [])
    assert complete and "  pile/a.jpg: it is gone from the pile" in lines
    assert "  pile/a.dng: its photo is gone" in lines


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
    assert not outputs().write(photos, {}, [], advance=meddle)[1]
    assert files("out/cat") == {"a.jpg": b"edited", "b.jpg": b"b.jpg"}
    assert files("out/dog") == {"a.jpg": b"a.jpg", "b.jpg": b"mine"}


@pytest.mark.slow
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
