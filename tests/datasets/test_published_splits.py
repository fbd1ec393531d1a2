"""The splits stated in code, against the published lists and the real images."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from anyway_jax.datasets import load_split
from anyway_jax.datasets.benchmarks import cars_and_cub, cifar, imagenet_classes, omniglot
from tests.datasets.samples import SPLITS, parents


def cifar_100(rule, split):
    return [(cifar.SUPERCLASSES[c], c) for c in cifar.CLASSES_100 if rule(c) == split]


# For each data set: its classes in a split, as the published list writes them, and their numbers.
STATED = {
    "omniglot": (omniglot.characters, [1028, 172, 423]),
    "mini_imagenet": (imagenet_classes.mini_classes, [64, 16, 20]),
    "tiered_imagenet": (lambda s: imagenet_classes.tiered_categories(s).items(), [351, 97, 160]),
    "cifar_fs": (lambda s: cifar_100(cifar.cifar_fs_split, s), [64, 16, 20]),
    "fc100": (lambda s: {c for c, _ in cifar_100(cifar.fc100_split, s)}, [12, 4, 4]),
}


@pytest.fixture
def published(real_data):
    return lambda name: json.loads(real_data(f"splits/{name}.json").read_bytes())


@pytest.mark.parametrize("name", STATED)
def test_splits_have_their_sizes_and_share_no_class(name):
    classes, sizes = STATED[name]
    assert [len(classes(split)) for split in SPLITS] == sizes
    assert len({c for split in SPLITS for c in classes(split)}) == sum(sizes)


@pytest.mark.parametrize("name", STATED)
def test_splits_equal_the_published_lists(published, name):
    for split, classes in published(name).items():
        expected = {c if isinstance(c, str) else tuple(c) for c in classes}
        assert set(STATED[name][0](split)) == expected


def test_cub_and_cars_equal_the_published_lists(published):
    for split, classes in published("cub").items():
        assert {cars_and_cub.interleaved_split(int(name[:3])) for name in classes} == {split}
    for split, classes in cars_and_cub.HELD_OUT.items():
        assert list(classes) == published("cars")[split]


@pytest.mark.slow
def test_real_omniglot_is_inverted_resized_and_turned(real_data):
    val = load_split("omniglot", "val", directory=real_data("omniglot"))
    assert val.images.shape == (172 * 4 * 20, 28, 28, 1)
    assert len(val.superclass_names) == 5
    with zipfile.ZipFile(real_data("omniglot/images_background.zip")) as zipped:
        last = max(name for name in zipped.namelist() if "Hebrew/character07/" in name)
        drawing = Image.open(io.BytesIO(zipped.read(last))).convert("L")
    expected = 255 - np.asarray(drawing.resize((28, 28), Image.Resampling.BICUBIC))
    for turn in range(4):
        name = f"Hebrew/character07/rot{90 * turn:03}"
        rows = val.images[val.labels == val.class_names.index(name)]
        assert np.array_equal(rows[-1, ..., 0], np.rot90(expected, turn))
        assert parents(val)[name] == "Hebrew"


def test_real_cars_has_the_published_classes(real_data, published, capsys):
    val = load_split("cars", "val", directory=real_data("cars"))
    assert val.images.shape == (2009, 84, 84, 3)
    assert set(val.class_names) == {name.replace("/", "-") for name in published("cars")["val"]}
    assert "published" not in capsys.readouterr().err
