import concurrent.futures
import errno
import json
import os
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest

from anyway_jax import InputError
from anyway_jax.datasets import building, cache
from tests.datasets.samples import cache_dir, class_files, flat, load, numbers, png, write

EXPECTED = {"a": list(range(20)), "b": list(range(20, 40))}


@pytest.fixture
def root(tmp_path):
    return write(tmp_path, class_files(["train/a", "train/b", "val/c", "test/d"], 20))


@pytest.fixture
def decoded(monkeypatch):
    """The names of the pictures that this process decodes."""
    names, prepare = [], building.prepare

    def counting(picture, recipe):
        names.append(picture.name)
        return prepare(picture, recipe)

    monkeypatch.setattr(building, "prepare", counting)
    return names


def cached(ending):
    return list(cache_dir().rglob(f"*{ending}"))


def test_a_split_is_decoded_once_and_cannot_be_written_to(root, decoded):
    first, second = load(root), load(root)
    assert len(decoded) == 40
    assert numbers(second) == EXPECTED
    assert second.fingerprint == first.fingerprint
    with pytest.raises(ValueError, match="read-only"):
        first.images[0] = 0


def replace_keeping_size_and_time(root):
    path = root / "train/a/05.png"
    status = path.stat()
    path.write_bytes(next(png(n) for n in range(90, 999) if len(png(n)) == status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda root: write(root, {"train/a/new.png": png(99)}),
        lambda root: (root / "train/a/05.png").unlink(),
        lambda root: (root / "train/a/19.png").rename(root / "train/b/0.png"),
        lambda root: (root / "train/b").rename(root / "train/bee"),
        pytest.param(
            replace_keeping_size_and_time,
            marks=pytest.mark.skipif(os.name == "nt", reason="Windows has no change time"),
        ),
    ],
    ids=["added", "removed", "relabelled", "renamed", "replaced"],
)
def test_a_change_rebuilds_the_cache_and_spares_a_running_reader(root, change):
    before = load(root)
    change(root)
    after = load(root)
    assert numbers(after) != numbers(before) == EXPECTED
    assert after.fingerprint != before.fingerprint
    assert len(cached(".pixels")) == (2 if os.name == "nt" else 1)


def test_the_fingerprint_follows_preprocessing_and_split_but_not_file_times(root):
    plain = load(root).fingerprint
    others = [load(root, image_size=5), load(root, channels=1)]
    (root / "train/a/00.png").touch()
    assert load(root).fingerprint == plain
    (root / "test").rename(root / "spare")
    (root / "train").rename(root / "test")
    others.append(load(root, "test"))
    assert len({plain, *(other.fingerprint for other in others)}) == 4


@pytest.mark.parametrize("ending", [".pixels", ".json"])
def test_a_damaged_entry_is_rebuilt(root, ending):
    load(root)
    (path,) = cached(ending)
    path.write_bytes(path.read_bytes()[:50])
    assert numbers(load(root)) == EXPECTED


def zero_a_half(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size // 2))


def edit_manifest(change):
    (path,) = cached(".json")
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def as_released(manifest):
    del manifest["checksums"], manifest["listed"]


@pytest.fixture
def small_blocks(monkeypatch):
    """The 1,920 bytes of train make 120 blocks, of which a start samples about 4."""
    monkeypatch.setattr(cache, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(cache, "_SAMPLED_BLOCKS", 4)


@pytest.mark.parametrize("damage", ["one byte", "unnoticed by the file system", "old entry"])
def test_damaged_pixels_are_rebuilt(root, small_blocks, monkeypatch, capsys, damage):
    if damage == "unnoticed by the file system":
        monkeypatch.setattr(cache, "_state", lambda path: [])
    fingerprint = load(root).fingerprint
    (path,) = cached(".pixels")
    if damage == "one byte":
        content = path.read_bytes()
        path.write_bytes(content[:1001] + b"\xff" + content[1002:])
        os.utime(path, (1, 1))  # A write within the clock's tick might leave the times alone.
    else:
        zero_a_half(path)
    if damage == "old entry":
        edit_manifest(as_released)
    again = load(root)
    assert again.fingerprint == fingerprint and "is damaged" in capsys.readouterr().err
    assert np.array_equal(again.images, flat(range(40)))


def test_a_manifest_with_other_classes_is_rebuilt(root):
    load(root)
    edit_manifest(lambda manifest: manifest.update(class_sizes=[21, 19]))
    assert numbers(load(root)) == EXPECTED


def test_touched_pixels_are_read_whole_once_and_later_starts_read_a_sample(
    root, decoded, small_blocks, monkeypatch
):
    fingerprint = load(root).fingerprint
    os.utime(cached(".pixels")[0], (1, 1))
    assert load(root).fingerprint == fingerprint and len(decoded) == 40
    blocks, crc32 = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda block: blocks.append(1) or crc32(block))
    assert numbers(load(root)) == EXPECTED
    assert 4 <= len(blocks) <= 6


def test_an_entry_of_an_earlier_release_is_decoded_again(root, decoded):
    fingerprint = load(root).fingerprint
    edit_manifest(as_released)
    assert load(root).fingerprint == fingerprint and len(decoded) == 80


KILLED_BUILD = """
import os, sys
from anyway_jax.datasets import building, load_split
write = building._write
def write_or_die(row, content, *files):
    if row == 25:
        for file in files:
            file.flush()
        os._exit(9)
    write(row, content, *files)
building._write = write_or_die
load_split("folder", "train", directory=sys.argv[1], image_size=4)
"""


def test_a_killed_build_goes_on_and_redoes_rows_that_missed_the_disk(root, decoded):
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, root], check=False).returncode == 9
    with cached(".pixels")[0].open("r+b") as pixels:
        pixels.write(bytes(10))
    resumed = load(root)
    assert numbers(resumed) == EXPECTED
    assert len(decoded) == 15 + 1
    assert not cached(".journal")
    (root / "train/a/00.png").touch()
    assert load(root).fingerprint == resumed.fingerprint


def test_of_two_runs_at_once_one_builds_and_the_other_waits(root, decoded, monkeypatch):
    waiting, prepare = threading.Event(), building.prepare
    monkeypatch.setattr("anyway_jax.storage.notice", lambda message: waiting.set())
    monkeypatch.setattr(building, "prepare", lambda *a: waiting.wait(30) and prepare(*a))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = list(pool.map(load, [root, root]))
    assert [numbers(result) for result in results] == [EXPECTED, EXPECTED]
    assert len(decoded) == 40


@pytest.mark.slow
def test_worker_processes_give_the_same_images(root, decoded, monkeypatch):
    monkeypatch.setattr(building, "_PICTURES_WORTH_PROCESSES", 1)
    monkeypatch.setattr("joblib.externals.loky.cpu_count", lambda: 2)
    assert numbers(load(root)) == EXPECTED
    assert not decoded


def test_tasks_are_taken_no_faster_than_results(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.cpu_count", lambda: 2)
    tasks = iter(range(1000))
    results = building.parallel_map(abs, tasks, processes=False)
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    assert next(tasks) < 10
    results.close()


def test_a_full_disk_is_named_and_the_next_try_succeeds(root, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(building, "_write", full)
        with pytest.raises(InputError, match=r"No space left.*ANYWAY_CACHE_DIR"):
            load(root)
    assert numbers(load(root)) == EXPECTED


def test_an_unwritable_cache_is_named(root, monkeypatch):
    monkeypatch.setenv("ANYWAY_CACHE_DIR", str(root / "train/a/00.png"))
    with pytest.raises(InputError, match=r"Cannot write.*ANYWAY_CACHE_DIR"):
        load(root)


def test_images_that_the_disk_cannot_hold_are_refused_before_any_is_decoded(root, decoded):
    with pytest.raises(InputError, match=r"need 12,000,000.0 GB.*Lower data.image_size"):
        load(root, image_size=10**7, channels=3)
    assert not decoded


@pytest.mark.usefixtures("no_locks")
def test_a_file_system_without_locks_holds_a_cache(root, capsys):
    assert numbers(load(root)) == EXPECTED
    assert "has no locks" in capsys.readouterr().err
