"""No class that a run or an ancestor trained on is reported as unseen."""

import shutil

import numpy as np
import pytest

import anyway_jax as aj
from anyway_jax.datasets import load_split
from tests import tiny

SMALL = {
    "learner.name": "protonet",
    "encoder": {"name": "mlp", "hidden": (4,), "features": 4},
    "train": {"steps": 1, "ways": 2, "queries": 2},
    "val.episodes": 2,
    "eval": {"ways": 2, "queries": 2, "episodes": 2},
}


def save(path, seed, prefix=""):
    examples, labels = tiny.arrays(60, 4, seed)
    np.savez(path, examples=examples, labels=[f"{prefix}{label}" for label in labels])
    return str(path)


def train(folder, data, **changes):
    keys = {key.replace("__", "."): value for key, value in changes.items()}
    return aj.train({**SMALL, "data.name": "arrays", "data.dir": data, **keys}, folder)


def classes(data, split, seed=0):
    return set(load_split("arrays", split, directory=data, split_seed=seed).class_names)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "the bird "])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_grandparents_classes_stay_out_of_the_test(tmp_path, prefix, recorded):
    data = save(tmp_path / "a.npz", 0, prefix)
    first = train(tmp_path / "first", data).workdir
    if not recorded:
        (first / "classes.json").unlink()
    second = train(tmp_path / "second", save(tmp_path / "b.npz", 1), train__init_from=str(first))
    shutil.rmtree(first)
    third = train(
        tmp_path / "third", data, data__split_seed=3, train__init_from=str(second.workdir)
    )
    unseen = classes(data, "test", 3) - classes(data, "train")
    assert 2 <= len(unseen) < len(classes(data, "test", 3))
    for [row] in (third.results, aj.evaluate(third.workdir)):
        assert set(row["per_class"]["names"]) == unseen and "seen_classes" not in row
    [row] = aj.evaluate(third.workdir, {"eval.keep_seen": True})
    assert row["seen_classes"] == len(classes(data, "test", 3) - unseen)
    assert f"trained on {row['seen_classes']} of the classes" in read_report(third, tmp_path)


def read_report(outcome, folder):
    aj.report([outcome.workdir], folder / "report", episodes=False)
    return (folder / "report" / "report.md").read_text("utf-8")


@pytest.mark.slow
def test_the_same_numbers_for_other_classes_are_no_leak(tmp_path):
    first = train(tmp_path / "first", save(tmp_path / "a.npz", 0)).workdir
    other = save(tmp_path / "b.npz", 1)
    [row] = train(
        tmp_path / "second", other, data__split_seed=3, train__init_from=str(first)
    ).results
    assert set(row["per_class"]["names"]) == classes(other, "test", 3)


@pytest.mark.parametrize("renumbered", [0, 100])
def test_numbered_classes_are_known_in_any_order_and_under_other_numbers(tmp_path, renumbered):
    data = save(tmp_path / "a.npz", 0)
    run, (examples, labels) = train(tmp_path / "run", data).workdir, tiny.arrays(60, 4, 0)
    np.savez(tmp_path / "b.npz", examples=examples[::-1], labels=labels[::-1] + renumbered)
    test = {"data.dir": str(tmp_path / "b.npz"), "split": "all", "keep_seen": True}
    assert aj.evaluate(run, {"eval": test})[0]["seen_classes"] == len(classes(data, "train"))


def test_a_split_by_image_has_trained_on_every_class(tmp_path):
    examples, labels = tiny.arrays(12, 40)
    np.savez(data := str(tmp_path / "a.npz"), examples=examples, labels=labels)
    first = train(tmp_path / "first", data, data__split_by="image")
    assert first.results[0]["seen_classes"] == 12
    with pytest.raises(aj.InputError, match="have trained this model"):
        train(tmp_path / "second", data, train__init_from=str(first.workdir))


def test_a_test_of_the_training_pool_is_refused(tmp_path):
    pools = dict.fromkeys(("train", "val", "test"), aj.make_pool(*tiny.arrays()))
    with pytest.raises(aj.InputError, match=r"12 of the 12 classes .* have trained"):
        aj.train(SMALL, tmp_path, data=pools)


def test_a_mixture_leaves_out_what_its_other_part_trains_on(tiny_data, tmp_path):
    other = tmp_path / "other"
    for split, source in {"train": "test", "val": "val", "test": "train"}.items():
        shutil.copytree(tiny_data / source, other / split)
    config = tiny.config(f"{tiny_data}:{other}", data__name="folder+folder")
    with pytest.raises(aj.InputError, match="have trained this model"):
        aj.train(config, tmp_path / "run")


@pytest.mark.slow
def test_a_name_is_the_same_in_another_spelling_or_super_class(tmp_path):
    homes = {"train": ("photo/Sea lion", "photo/A"), "val": ("photo/ant", "photo/bee")}
    homes["test"] = ("sketch/sea_lion", "sketch/a", "sketch/b")
    images = iter(tiny.arrays(7, 3)[0])
    for folder in (tmp_path / split / name for split, names in homes.items() for name in names):
        folder.mkdir(parents=True)
        for number in range(3):
            tiny.Image.fromarray(next(images)[..., 0]).save(folder / f"{number}.png")
    data = {"data": {"name": "folder", "dir": str(tmp_path), "image_size": 4}}
    [row] = aj.train(SMALL | data, tmp_path.with_name("spelling")).results
    assert row["per_class"]["names"] == ["sketch/a", "sketch/b"]


def test_a_shipped_model_knows_its_classes(tmp_path):
    for row, image in enumerate(tiny.arrays(3, 2)[0]):
        (folder := tmp_path / "test" / ("n01532829", "n0", "n1")[row // 2]).mkdir(0o777, True, True)
        tiny.Image.fromarray(image[..., 0]).save(folder / f"{row}.png")
    for split in ("train", "val"):
        tiny.write_folder(tmp_path, {split: 2}, size=2)
    test = {"data.name": "folder", "data.dir": str(tmp_path), "episodes": 1}
    sizes = {"ways": 2, "shots": 1, "queries": 1}
    [row] = aj.evaluate("variadic-mini-imagenet", {"eval": test | sizes})
    assert row["per_class"]["names"] == ["n0", "n1"]
