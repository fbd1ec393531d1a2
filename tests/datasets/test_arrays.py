"""Data in a .npz file, and mixtures of data sets."""

import os

import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import InputError
from anyway_jax.runs.data import load_split as load_pool
from anyway_jax.runs.factories import code_keys, mixed_names
from anyway_jax.runs.settings import Data
from tests import tiny

SPLITS = ("train", "val", "test")
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(15), 10))
EXAMPLES = np.stack([LABELS, np.arange(150)], 1).astype(float)


@pytest.fixture
def load(tmp_path):
    def load(split_by="class", **arrays):
        np.savez(tmp_path / "a.npz", **{"examples": EXAMPLES, "labels": LABELS, **arrays})
        options = {"directory": tmp_path / "a.npz", "split_by": split_by}
        return [anyway_jax.datasets.load_split("arrays", split, **options) for split in SPLITS]

    return load


@pytest.mark.parametrize(("split_by", "classes"), [("class", 5), ("image", 15)])
def test_every_example_is_in_one_split_under_its_own_label(load, split_by, classes):
    parts = load(split_by, superclasses=LABELS // 3)
    assert sorted(np.concatenate([one.images[:, 1] for one in parts])) == list(range(150))
    for one in parts:
        names = np.array(one.class_names, int)
        assert len(names) == classes and np.array_equal(names[one.labels], one.images[:, 0])
        assert np.array_equal(np.array(one.superclass_names, int)[one.superclass_ids], names // 3)


def test_a_file_reads_alike_however_its_numbers_and_names_were_typed(load):
    expected = [one.fingerprint for one in load()]
    for arrays in (
        {"labels": LABELS.astype(float)},
        {"labels": LABELS.astype(bytes)},
        {"labels": LABELS[:, None].astype(str), "notes": np.array([{}])},
        {"examples": EXAMPLES.astype(np.uint8)},
    ):
        assert [one.fingerprint for one in load(**arrays)] == expected
    assert load(examples=np.zeros((150, 4, 5), np.uint8))[0].images.shape == (50, 4, 5, 1)


def test_given_splits_are_kept_and_a_missing_one_is_carved_from_training(load):
    train, val, test = load(splits=np.where(LABELS < 3, "Testing", "train"))
    assert test.class_names == ("0", "1", "2")
    assert sorted(map(int, train.class_names + val.class_names)) == list(range(3, 15))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": LABELS.astype(object)}, r"Python objects.*asarray\(names, str\)"),
        ({"labels": np.eye(15)[LABELS]}, "numpy.argmax"),
        ({"labels": np.where(LABELS, LABELS, np.nan)}, "none missing"),
        ({"examples": np.where(EXAMPLES == 77, 1e300, EXAMPLES)}, "Row 77.*NaN or infinity"),
        ({"examples": EXAMPLES.astype(str)}, "must be numbers"),
        ({"splits": np.tile(["train", "test"], 75)}, "in two splits"),
        ({"splits": np.tile(["train", "tset"], 75)}, "but are train, tset"),
        ({"superclasses": np.arange(150)}, "two super-classes"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(load, arrays, message):
    with pytest.raises(InputError, match=message):
        load(**arrays)


@pytest.mark.parametrize("split_by", ["class", "image"])
def test_labels_are_cleaned_as_a_tables_are(load, split_by):
    clean = [f"é {label}" for label in LABELS]
    forms = ("{} ", "\ufeff{}", " {}\u200b")
    typed = [forms[row % 3].format(f"e\u0301\u00a0{label}") for row, label in enumerate(LABELS)]
    spare = {"examples": np.vstack([EXAMPLES, np.zeros((4, 2))])}
    found = load(split_by, labels=[*typed, "", " ", "nan", "<NA>"], **spare)
    expected = load(split_by, labels=clean)
    assert [one.fingerprint for one in found] == [one.fingerprint for one in expected]


def test_an_array_of_classes_of_images_is_labelled_by_its_first_axis(tmp_path):
    images = np.broadcast_to(
        np.arange(15, dtype=np.uint8)[:, None, None, None, None], (15, 4, 2, 2, 3)
    )
    np.save(tmp_path / "a.npy", images)
    found = anyway_jax.datasets.load_split("arrays", "test", directory=tmp_path / "a.npy")
    assert found.images.shape == (20, 2, 2, 3)
    assert found.images[:, 0, 0, 0].tolist() == [int(found.class_names[n]) for n in found.labels]


def test_a_file_of_another_kind_is_refused(tmp_path):
    np.savez(tmp_path / "named.npz", x=EXAMPLES, y=LABELS)
    np.save(tmp_path / "single.npy", EXAMPLES)
    (tmp_path / "text.npz").write_text("examples")
    for name, message in (
        ("named.npz", "has x, y, but no"),
        ("single.npy", r"must be \[classes, examples"),
        ("text.npz", "no .npz"),
        ("", "none"),
    ):
        with pytest.raises(InputError, match=message):
            anyway_jax.datasets.load_split("arrays", "train", directory=tmp_path / name)


def test_names_are_split_at_plus_signs_outside_paths():
    names = ["omniglot", "/c++/a+b.py:load", "tfds:mnist/x:3.0", "my.py:f", "cub"]
    assert mixed_names("+".join(names)) == names
    config = {"data.name": "tfds:mnist+cub", "learner.name": "tfds:f", "pretrain": "x.py"}
    assert code_keys(config) == ["learner.name", "pretrain"]


@pytest.mark.slow
def test_a_mixture_keeps_each_episode_to_one_data_set_and_tests_each_apart(tiny_data, tmp_path):
    images, labels = tiny.arrays(classes=9)
    data = {"name": "folder+arrays", "dir": f"{tiny_data}{os.pathsep}{tmp_path / 'a.npz'}"}
    data |= {"image_size": 4}
    np.savez(tmp_path / "a.npz", examples=images.repeat(3, -1), labels=labels)
    pool = jax.device_put(load_pool(Data(**data), "train").pool)
    keys = jax.random.split(jax.random.key(0), 400)
    ids = jax.vmap(lambda k: anyway_jax.sample_episode(k, pool, way=3, shot=1, queries=1))(keys)
    second = np.asarray(ids.class_ids) >= 8
    assert np.array_equal(second.all(1), second.any(1)) and 160 < second[:, 0].sum() < 240
    assert len(np.unique(ids.class_ids)) == 11
    with pytest.raises(InputError, match=r"a data set in the train split of folder\+arrays has 3"):
        anyway_jax.sample_episode(keys[0], pool, way=4, shot=1, queries=1)

    config = anyway_jax.make_config(tiny.config(tiny_data, train__steps=2), {"data": data})
    outcome = anyway_jax.train(config, tmp_path / "run")
    assert [row["dataset"] for row in outcome.results] == ["folder", "arrays"]
    assert (
        anyway_jax.evaluate(tmp_path / "run", {"eval.data.name": "arrays"}) == outcome.results[1:]
    )
