import pickle

import numpy as np
import pytest

import anyway_jax
from anyway_jax import InputError
from anyway_jax.datasets.benchmarks.cifar import CLASSES_10, CLASSES_100, SUPERCLASSES
from tests.datasets.samples import SPLITS, data_dir, flat, load, numbers, pack, parents, png, write

TEN = {f"data_batch_{n + 1}": range(20 * n, 20 * n + 20) for n in range(5)}
TEN["test_batch"] = range(100, 120)
HUNDRED = {"train": range(200), "test": range(200, 300)}


def planes(batch):
    """Red, then green, then blue, row by row. A white pixel marks the top right corner."""
    images = flat(batch, 32)
    images[:, 0, 31] = 255
    return images.transpose(0, 3, 1, 2).reshape(len(batch), -1)


def binary(batches, classes):
    """Picture n has label n modulo the number of classes. CIFAR-100 puts a coarse label first."""
    files = {}
    for name, batch in batches.items():
        columns = [np.full(len(batch), 19)] * (classes == 100) + [np.array(batch) % classes]
        files[f"bin/{name}.bin"] = np.column_stack([*columns, planes(batch)]).astype("u1").tobytes()
    return files


def python(batches, classes):
    key = b"labels" if classes == 10 else b"fine_labels"
    return {
        f"py/{name}": pickle.dumps({b"data": planes(batch), key: [n % classes for n in batch]}, 2)
        for name, batch in batches.items()
    }


def test_labels_follow_the_official_numbering():
    assert (CLASSES_10[0], CLASSES_10[3], CLASSES_10[9]) == ("airplane", "cat", "truck")
    assert (CLASSES_100[0], CLASSES_100[19], CLASSES_100[90], CLASSES_100[99]) == (
        "apple",
        "cattle",
        "train",
        "worm",
    )
    coarse = sorted(set(SUPERCLASSES.values()))
    assert [coarse.index(SUPERCLASSES[c]) for c in CLASSES_100[:10]] == [
        4,
        1,
        14,
        8,
        0,
        6,
        7,
        7,
        18,
        3,
    ]


def test_cifar_10_keeps_the_official_test_set_and_carves_val_from_train(tmp_path):
    archive = pack(tmp_path / "cifar-10-binary.tar.gz", binary(TEN, 10))
    sets = [load(archive, split, "cifar10", split_by="image", image_size=None) for split in SPLITS]
    train, val, test = map(numbers, sets)
    assert list(train) == list(val) == list(test) == list(CLASSES_10)
    assert (len(val["cat"]), test["cat"]) == (1, [103, 113])
    assert sorted(train["cat"] + val["cat"]) == list(range(3, 100, 10))
    assert np.argwhere(sets[0].images[0, ..., 2] == 255).tolist() == [[0, 31]]


@pytest.mark.parametrize(("name", "batches"), [("cifar10", TEN), ("cifar100", HUNDRED)])
def test_the_binary_and_python_archives_agree(tmp_path, name, batches):
    classes = int(name.removeprefix("cifar"))
    copies = [
        pack(tmp_path / f"{form.__name__}.tar", form(batches, classes)) for form in (binary, python)
    ]
    assert len({load(copy, "val", name, split_by="image").fingerprint for copy in copies}) == 1


def test_a_split_by_class_pools_the_official_parts(tmp_path):
    write(tmp_path, binary(TEN, 10))
    sets = [load(tmp_path, split, "cifar10") for split in SPLITS]
    assert [found.class_sizes.tolist() for found in sets] == [[12] * 4, [12] * 3, [12] * 3]
    assert sorted(name for found in sets for name in found.class_names) == list(CLASSES_10)


@pytest.mark.parametrize("suffix", ["", "ing_set"])
def test_class_folders_with_the_class_called_train(tmp_path, suffix):
    files = {
        f"cifar100/{part}{suffix}/{SUPERCLASSES[name]}/{name}/0.png": png(start + label)
        for part, start in (("train", 0), ("test", 100))
        for label, name in enumerate(CLASSES_100)
    }
    archive = pack(tmp_path / "cifar100.zip", files)
    test = load(archive, "test", "cifar100", split_by="image")
    assert numbers(test) == {name: [100 + label] for label, name in enumerate(CLASSES_100)}
    assert parents(test)["train"] == "vehicles_1"
    assert numbers(load(archive, "train", "fc100"))["train"] == [90, 190]


def test_the_few_shot_splits_use_the_copy_of_cifar_100():
    write(data_dir() / "cifar100", binary(HUNDRED, 100))
    cifar_fs, fc100 = load(None, "test", "cifar_fs"), load(None, "test", "fc100")
    assert len(cifar_fs.class_names) == len(fc100.class_names) == 20
    assert numbers(cifar_fs)["worm"] == [99, 199, 299]
    assert set(fc100.superclass_names) == {"aquatic_mammals", "insects", "medium_mammals", "people"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files.pop("bin/data_batch_3.bin"), "lacks data_batch_3"),
        (
            lambda files: files.update({"bin/test_batch.bin": bytes(5000)}),
            "test_batch.bin does not hold",
        ),
        (
            lambda files: files.update({"bin/test_batch.bin": b"\x63" * 3073}),
            "test_batch.bin does not hold",
        ),
        (lambda files: files.clear(), "neither the official batch files nor the class folders"),
    ],
)
def test_a_faulty_copy_is_refused(tmp_path, change, message):
    change(files := binary(TEN, 10))
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, files), "test", "cifar10")


def test_whole_super_classes_of_cifar_100_are_referred_to_fc100(tmp_path):
    data = write(tmp_path / "data", binary(HUNDRED, 100))
    config = {"data.name": "cifar100", "data.dir": data, "train.subclasses": 5}
    with pytest.raises(InputError, match=r"as fc100 does.*See train\.subclasses\.$"):
        anyway_jax.train(config, tmp_path / "run")


@pytest.mark.parametrize(("name", "classes"), [("cifar_fs", 16), ("fc100", 20)])
def test_metaoptnets_pickles(tmp_path, name, classes):
    rows = range(2 * classes)
    content = {"data": flat(rows, 32), "labels": [64 + row % classes for row in rows]}
    write(
        tmp_path, {f"{name.upper()}_{split}.pickle": pickle.dumps(content, 2) for split in SPLITS}
    )
    found = load(tmp_path, "val", name)
    assert found.class_names == tuple(str(64 + n) for n in range(classes))
    assert np.array_equal(found.images[:2], flat([0, classes], 4))
    with pytest.raises(InputError, match=f"has {classes} classes instead of 6"):
        load(tmp_path, "train", name)
