import os
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from anyway_jax import InputError
from anyway_jax.datasets import download, load_split
from tests.datasets.samples import (
    SPLITS,
    class_files,
    encode,
    load,
    numbers,
    pack,
    parents,
    png,
    write,
)

TWENTY = [f"c{number}" for number in range(20)]
GIVEN = ["train/a", "train/b", "val/c", "test/d"]


def test_given_splits_are_kept_and_each_image_has_its_class(tmp_path):
    write(tmp_path, class_files(["Train/a", "Train/b", "validation/c", "test/d"]))
    found = [numbers(load(tmp_path, split)) for split in SPLITS]
    assert found == [{"a": [0, 1], "b": [2, 3]}, {"c": [4, 5]}, {"d": [6, 7]}]
    assert load(tmp_path).labels.tolist() == [0, 0, 1, 1]


def test_a_seeded_split_shares_no_class_and_allows_five_ways(tmp_path):
    write(tmp_path, class_files(TWENTY))
    splits = [load(tmp_path, split).class_names for split in SPLITS]
    assert [len(names) for names in splits] == [10, 5, 5]
    assert sorted(sum(splits, ())) == sorted(TWENTY)
    assert load(tmp_path, "test", split_seed=1).class_names != splits[2]


def test_a_missing_val_folder_is_carved_from_train(tmp_path, capsys):
    write(tmp_path, class_files([f"train/{name}" for name in TWENTY] + ["test/x"]))
    train, val, test = (load(tmp_path, split).class_names for split in SPLITS)
    assert (len(val), test) == (5, ("x",))
    assert sorted(train + val) == sorted(TWENTY)
    assert capsys.readouterr().err.count("taken out of train") == 1


def test_a_test_folder_alone_is_all_test(tmp_path):
    write(tmp_path, class_files(["test/a", "test/b"]))
    assert load(tmp_path, "test").class_names == ("a", "b")
    with pytest.raises(InputError, match="no val split, only test"):
        load(tmp_path, "val")


def test_a_split_by_image_shares_every_class_and_no_image(tmp_path):
    write(tmp_path, class_files("ab", 20))
    splits = [numbers(load(tmp_path, split, split_by="image")) for split in SPLITS]
    assert [len(split["b"]) for split in splits] == [16, 2, 2]
    assert sorted(n for split in splits for n in split["b"]) == list(range(20, 40))


def test_folders_that_share_classes_need_a_split_by_image(tmp_path):
    write(tmp_path, class_files(["train/a", "train/b", "test/a", "test/b"], 10))
    with pytest.raises(InputError, match=r"share the classes a, b.*data\.split_by=image"):
        load(tmp_path)
    train, val, test = (numbers(load(tmp_path, split, split_by="image")) for split in SPLITS)
    assert sorted(train["a"] + val["a"]) == list(range(10))
    assert test["a"] == list(range(20, 30))


def test_names_come_back_as_given(tmp_path):
    names = ["2", "3", "7", "10", "42", "café noir", "猫"]
    as_on_macos = [unicodedata.normalize("NFD", f"test/{name}") for name in names]
    found = numbers(load(write(tmp_path, class_files(as_on_macos, 1)), "test"))
    assert list(found.items()) == [(name, [number]) for number, name in enumerate(names)]


def test_small_classes_are_left_to_the_sampler(tmp_path):
    for name, size in {"one": 1, "three": 3, "forty": 40}.items():
        write(tmp_path, class_files([f"test/{name}"], size))
    found = load(tmp_path, "test")
    assert found.class_names == ("forty", "one", "three")
    assert found.class_sizes.tolist() == [40, 1, 3]


@pytest.mark.parametrize("folders", [["a", "b", "c", "hollow"], [*GIVEN, "val/hollow"]])
def test_an_empty_class_is_named(tmp_path, folders):
    files = class_files(folders[:-1])
    write(tmp_path / "loose", files | {f"{folders[-1]}/notes.txt": b"to do"})
    pack(tmp_path / "packed.tar", files | {f"{folders[-1]}/": b""})
    for source in ("loose", "packed.tar"):
        with pytest.raises(InputError, match=f"hold no images: {folders[-1]}"):
            load(tmp_path / source)


def test_clutter_and_backups_are_ignored_and_strays_are_named(tmp_path, capsys):
    clutter = [".DS_Store", "train/a/._00.png", "train/a/Thumbs.db", "train/a/notes.txt"]
    clutter += ["__MACOSX/train/a/00.png", "train/.ipynb_checkpoints/00.png", "backup.zip"]
    write(tmp_path, class_files(GIVEN) | dict.fromkeys(clutter, b"x") | {"cover.png": png(99)})
    assert numbers(load(tmp_path)) == {"a": [0, 1], "b": [2, 3]}
    assert "cover.png" in capsys.readouterr().err


def test_folders_within_a_class_belong_to_it(tmp_path):
    write(tmp_path, class_files(["test/cat", "test/cat/2021/may", "test/dog/old"], 1))
    assert numbers(load(tmp_path, "test")) == {"cat": [0, 1], "dog": [2]}


def test_two_levels_of_folders_give_super_classes(tmp_path):
    write(tmp_path, class_files(["test/bird/owl", "test/bird/wren", "test/fish/cod"]))
    expected = {"bird/owl": "bird", "bird/wren": "bird", "fish/cod": "fish"}
    assert parents(load(tmp_path, "test")) == expected


def test_a_class_may_be_called_train(tmp_path):
    write(tmp_path, class_files(["bus", "car", "train", "train/steam"], 3))
    assert load(tmp_path, split_by="image").class_names == ("bus", "car", "train")


def test_linked_classes_are_read_and_a_loop_or_a_dead_link_does_no_harm(tmp_path):
    root = write(tmp_path / "root", class_files(["test/a"]))
    try:
        (root / "test/b").symlink_to(write(tmp_path / "far", {"0.png": png(9)}))
    except OSError:
        pytest.skip("this account cannot make links")
    (root / "test/a/up").symlink_to(root)
    assert numbers(load(root, "test")) == {"a": [0, 1], "b": [9]}
    (root / "test/a/gone.png").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"gone\.png"):
        load(root, "test")


def test_duplicates_are_reported_within_and_across_splits_at_every_load(tmp_path, capsys):
    load(write(tmp_path, class_files(GIVEN)))
    assert "Exact duplicates" not in capsys.readouterr().err
    write(tmp_path, {"train/a/again.png": png(0), "test/d/leak.png": png(3)})
    for _ in range(2):
        load(tmp_path)
        _, heading, *pairs = capsys.readouterr().err.replace("\\", "/").splitlines()
        assert "duplicates" in heading
        assert [pair.replace(tmp_path.as_posix(), "").split() for pair in pairs] == [
            ["/test/d/leak.png", "=", "/train/b/01.png"],
            ["/train/a/00.png", "=", "/train/a/again.png"],
        ]


def test_all_broken_images_are_named_and_only_in_their_split(tmp_path):
    write(tmp_path, class_files(GIVEN) | {"train/a/cut.png": png(0)[:45], "train/b/nil.jpg": b""})
    with pytest.raises(InputError, match=r"(?s)cut\.png.*nil\.jpg.*Replace or remove them"):
        load(tmp_path)
    assert numbers(load(tmp_path, "test")) == {"d": [6, 7]}


def test_the_whole_frame_is_kept_at_any_size_and_in_grey(tmp_path):
    wide = np.zeros((10, 80, 3), np.uint8)
    wide[:, :20, 1] = 255
    write(tmp_path, {"test/a/0.png": encode(wide)})
    assert load_split("folder", "test", directory=tmp_path).images.shape == (1, 84, 84, 3)
    grey = load(tmp_path, "test", image_size=16, channels=1).images
    assert grey.shape == (1, 16, 16, 1)
    assert grey[0, 8, [0, 15], 0].tolist() == [150, 0]


def test_the_split_does_not_depend_on_the_hash_seed(tmp_path):
    root = write(tmp_path / "root", class_files(TWENTY))
    code = (
        "import sys; from anyway_jax.datasets import load_split as load;"
        "print(load('folder', 'val', directory=sys.argv[1], image_size=4).fingerprint)"
    )
    fresh = {"PYTHONHASHSEED": "123", "ANYWAY_CACHE_DIR": str(tmp_path / "other")}
    printed = subprocess.check_output([sys.executable, "-c", code, root], env=os.environ | fresh)
    assert printed.decode().strip() == load(root, "val").fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "omniglott"}, "Unknown data.name 'omniglott'. Did you mean omniglot"),
        ({"split": "dev"}, "Unknown split 'dev'"),
        ({"split_by": "images"}, "Unknown data.split_by"),
        ({"name": "cars", "split_by": "image"}, "Set data.split_by=class"),
        ({"image_size": 0}, "data.image_size must be at least 1"),
        ({"image_size": 2.5}, "data.image_size must be a whole number"),
        ({"channels": 4}, "1 or 3 channels"),
        ({"directory": None}, "needs data.dir"),
        ({"directory": "nowhere"}, "data.dir is nowhere, which does not exist"),
        ({"directory": "nowhere", "name": "omniglot"}, "does not exist"),
        ({"directory": "a/00.png"}, "neither a folder nor"),
        ({"directory": "a"}, "no class folders.*data.dir"),
        ({}, "at least 3 classes, but there are only 2: a, b"),
        ({"split_by": "image", "split": "val"}, "too few images to give a val split"),
        ({"directory": None, "name": "mini_imagenet"}, "no official download.*train.csv.*data.dir"),
        ({"directory": None, "name": "tiered_imagenet"}, "not in .*tiered_imagenet.*labels.pkl"),
        ({"directory": None, "name": "cars"}, "car_devkit.tgz"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(write(tmp_path, class_files("ab")))
    with pytest.raises(InputError, match=message):
        load(**{"directory": "."} | options)


def test_a_folder_cannot_be_downloaded():
    with pytest.raises(InputError, match="nothing to download"):
        download("folder")
