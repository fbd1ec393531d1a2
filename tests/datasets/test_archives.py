import gzip
import shutil
import tarfile

import pytest

from anyway_jax import InputError
from tests.datasets.samples import SPLITS, class_files, load, numbers, pack, png, write

FILES = class_files(["train/a", "train/é", "val/c", "test/d"])


@pytest.mark.parametrize("ending", [".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"])
def test_an_archive_in_any_order_equals_its_unpacked_copy(tmp_path, ending):
    wrapped = {f"./photos/{name}": FILES[name] for name in reversed(FILES)}
    archive = pack(tmp_path / "packed" / f"set{ending}", wrapped | {"__MACOSX/._a.png": b"x"})
    unpacked = load(write(tmp_path / "loose", FILES))
    for source in (archive, archive.parent):
        assert numbers(load(source)) == {"a": [0, 1], "é": [2, 3]}
        assert load(source).fingerprint == unpacked.fingerprint


def test_a_moved_copy_keeps_its_fingerprint(tmp_path):
    before = load(write(tmp_path / "here", FILES)).fingerprint
    assert load(shutil.move(tmp_path / "here", tmp_path / "there")).fingerprint == before


def test_an_archive_for_each_split_with_or_without_its_folder(tmp_path):
    pack(tmp_path / "train.zip", class_files(["a"]))
    pack(tmp_path / "val.tgz", {"val/b/0.png": png(5)})
    write(tmp_path, {"test/c/0.png": png(6)})
    found = [numbers(load(tmp_path, split)) for split in SPLITS]
    assert found == [{"a": [0, 1]}, {"b": [5]}, {"c": [6]}]


def test_an_unpacked_copy_wins_over_the_archive_beside_it(tmp_path):
    pack(tmp_path / "train.zip", {name: FILES[name] for name in FILES if "train" in name})
    write(tmp_path, FILES)
    (tmp_path / "train/a/00.png").unlink()
    assert numbers(load(tmp_path))["a"] == [1]


def test_links_within_a_tar_are_followed(tmp_path):
    archive = pack(tmp_path / "set.tar", FILES)
    links = {tarfile.LNKTYPE: "train/a/00.png", tarfile.SYMTYPE: "../../val/c/00.png"}
    with tarfile.open(archive, "a") as tar:
        for number, (kind, target) in enumerate(links.items()):
            info = tarfile.TarInfo(f"test/d/link{number}.png")
            info.type, info.linkname = kind, target
            tar.addfile(info)
    assert numbers(load(archive, "test")) == {"d": [6, 7, 0, 4]}


@pytest.mark.parametrize("name", ["set.zip", "set.tar"])
def test_an_archive_writes_nothing_wherever_its_names_point(tmp_path, monkeypatch, name):
    hostile = {"../test/d/up.png": png(50), f"{tmp_path.as_posix()}/root.png": png(51)}
    archive = pack(tmp_path / "data" / name, FILES | hostile)
    monkeypatch.chdir(archive.parent)
    assert numbers(load(archive)) == {"a": [0, 1], "é": [2, 3]}
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [archive]


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("set.zip", lambda content: content[:-40]),
        ("set.zip", lambda content: b"<html>Not found</html>"),
        ("set.zip", lambda content: flip(content, 60)),
        ("set.tgz", lambda content: content[: len(content) // 2]),
        ("set.tgz", lambda content: flip(content, len(content) - 6)),
        ("set.tgz", lambda content: gzip.compress(b"<html>" * 200)),
        ("set.tgz", lambda content: b""),
        ("set.tar.xz", lambda content: content[:-30]),
        ("set.tar", lambda content: content[:2048]),
        ("set.tar", lambda content: content[:1600]),
        ("set.tar", lambda content: flip(content, 1030)),
    ],
)
def test_a_corrupt_archive_is_named_rather_than_read_in_part(tmp_path, name, damage):
    archive = pack(tmp_path / name, FILES)
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError, match=f"{name} is corrupt or incomplete") as refusal:
        load(archive)
    assert "\n" not in str(refusal.value)
