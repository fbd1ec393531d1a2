import json
import sys

import numpy as np
import pytest

from anyway_jax import InputError
from anyway_jax.datasets.benchmarks.cars_and_cub import HELD_OUT
from anyway_jax.datasets.benchmarks.imagenet_classes import mini_classes
from tests.datasets.samples import class_files, flat, load, numbers, pack, png

h5py = pytest.importorskip("h5py")

BIRDS = [f"{number:03}.Bird" for number in range(2, 201, 4)]


def save(root, split, names, form):
    """Writes two images for each class, as Torchmeta's `download` methods do."""
    (root / f"{split}_labels.json").write_text(json.dumps(list(names)))
    with h5py.File(root / f"{split}_data.hdf5", "w") as file:
        group = file.create_group("datasets")
        for index, name in enumerate(names):
            pair = [2 * index, 2 * index + 1]
            if form == "files":
                rows = group.create_dataset(name, (2,), dtype=h5py.special_dtype(vlen=np.uint8))
                for row, number in enumerate(pair):
                    rows[row] = np.frombuffer(png(number), np.uint8)
            else:
                group.create_dataset(name, data=flat(pair).astype(form))
    return {name.replace("/", "-"): [2 * n, 2 * n + 1] for n, name in enumerate(names)}


@pytest.mark.parametrize(
    ("name", "file", "names", "form"),
    [
        ("mini_imagenet", "val", mini_classes("val"), "uint8"),
        ("mini_imagenet", "test", mini_classes("val"), "uint8"),
        ("tiered_imagenet", "val", [f"kind {number}, sort" for number in range(97)], "files"),
        ("cub", "val", BIRDS, "files"),
        ("cars", "val", HELD_OUT["val"], "float32"),
    ],
)
def test_torchmetas_files_are_read(tmp_path, capsys, name, file, names, form):
    expected = save(tmp_path, file, names, form)
    assert numbers(load(tmp_path, "val", name)) == expected
    assert "Not using" not in capsys.readouterr().err


def test_any_set_that_torchmeta_stored_can_be_read_as_a_folder(tmp_path):
    expected = {split: save(tmp_path, split, [f"{split}/a"], "uint8") for split in ("train", "val")}
    assert numbers(load(tmp_path, "val")) == expected["val"]


def test_the_archive_that_was_converted_wins(tmp_path):
    save(tmp_path, "val", BIRDS, "files")
    pack(tmp_path / "CUB_200_2011.tgz", class_files(BIRDS, 1))
    assert load(tmp_path, "val", "cub").class_sizes.tolist() == [1] * 50


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    (tmp_path / "data.hdf5").touch()
    with pytest.raises(InputError, match=r"data\.hdf5 is not read"):
        load(tmp_path, "val", "omniglot")
    (tmp_path / "val_data.hdf5").write_text("<html>")
    with pytest.raises(InputError, match=r"val_data\.hdf5 is damaged"):
        load(tmp_path, "val", "cub")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"Torchmeta's.*anyway-jax\[hdf5\]"):
        load(tmp_path, "val", "cub")
