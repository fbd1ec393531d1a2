"""Runs of objects: a learner, pools and an optimizer passed to `train`, and `save`."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import InputError, cli, evaluation
from anyway_jax.methods.origins import ORIGINS
from anyway_jax.runs.factories import OBJECT
from tests import tiny

SPEC = anyway_jax.Spec(input_shape=tiny.SHAPE)
SIZES = {"ways": 3, "queries": 2}
CONFIG = {"train": {"steps": 6, **SIZES}, "val.episodes": 4, "eval": {"episodes": 8, **SIZES}}


@pytest.fixture(scope="module")
def pools():
    splits = enumerate(("train", "val", "test"))
    return {name: anyway_jax.make_pool(*tiny.arrays(5, seed=n, noise=0.1)) for n, name in splits}


def opaque():
    sound = anyway_jax.protonet(tiny.Tiny())
    return dataclasses.replace(sound, loss=lambda *inputs: sound.loss(*inputs))


@pytest.mark.slow
def test_objects_train_as_the_config_that_describes_them(tiny_run, tiny_data, tmp_path):
    images = {
        split: anyway_jax.datasets.load_split("folder", split, directory=tiny_data, image_size=4)
        for split in ("train", "val", "test")
    }
    outcome = anyway_jax.train(
        tiny.config(tiny_data, learner__name="bande", optimizer__learning_rate=9.0),
        tmp_path / "run",
        learner=anyway_jax.maml(tiny.Tiny(), outputs=6),
        data={name: anyway_jax.make_pool(one.images, one.labels) for name, one in images.items()},
        optimizer=optax.adam(0.02),
    )
    assert outcome.results[0]["scores"] == tiny_run.results[0]["scores"]
    loaded = anyway_jax.load(tmp_path / "run")
    assert loaded.config.learner == tiny_run.model.config.learner
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4),
        loaded.variables,
        tiny_run.model.variables,
    )
    assert "<object> test" in anyway_jax.report(tmp_path / "run", tmp_path / "report").replace(
        "\\", ""
    )


@pytest.mark.slow
def test_a_run_of_objects_resumes_exactly_and_says_what_it_needs(pools, tmp_path, capsys):
    def train(folder, steps, data=pools):
        noisy = optax.chain(optax.add_noise(0.01, 0.5, jax.random.key(3)), optax.lion(0.01))
        config = CONFIG | {"train.steps": steps, "val.every": 3}
        return anyway_jax.train(config, folder, learner=opaque(), data=data, optimizer=noisy)

    whole, _, resumed = train(tmp_path / "a", 6), train(tmp_path / "b", 3), train(tmp_path / "b", 6)
    assert resumed.model.digest == whole.model.digest
    assert tiny.history(tmp_path / "b")[-1] == tiny.history(tmp_path / "a")[-1]
    assert "nothing can check that the learner and the optimizer" in capsys.readouterr().err
    rows = anyway_jax.evaluate(tmp_path / "a", learner=opaque(), data=pools)
    assert rows == whole.results
    for call, message in (
        (lambda: train(None, 6), "Name a workdir"),
        (lambda: train(tmp_path / "a", 6, pools | {"val": pools["test"]}), "val split differs"),
        (lambda: train(tmp_path / "a", 6, {"train": pools["train"]}), "make_pool under 'val'"),
        (lambda: anyway_jax.load(tmp_path / "a"), r"load\(run, learner=mine\)"),
        (lambda: anyway_jax.evaluate(tmp_path / "a", learner=opaque()), "Pass it as data="),
        (lambda: anyway_jax.train(whole.model.config, tmp_path / "a"), "as optimizer="),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    "learner",
    [
        anyway_jax.bande(anyway_jax.Features(tiny.Tiny(4), length=2.0), alpha=0.5),
        anyway_jax.metric_learner(anyway_jax.MLP(hidden=(3,)), anyway_jax.cosine_head(scale=2)),
        anyway_jax.protonet(tiny.Tiny(), cumulative=True),
    ],
    ids=["features", "composed", "cumulative"],
)
def test_a_saved_learner_loads_without_its_object(learner, tmp_path):
    spec = dataclasses.replace(SPEC, classes=5)
    variables, images = learner.init(jax.random.key(1), spec), tiny.arrays()[0][:4]
    decaying = {"optimizer": {"name": "adam", "schedule": "cosine"}, "train.steps": 10}
    anyway_jax.save(tmp_path, learner, variables, spec, config=decaying)
    anyway_jax.save(tmp_path, *anyway_jax.load(tmp_path), spec)  # A config gave it a `schedule`.
    loaded, stored = anyway_jax.load(tmp_path)
    given = {key: value for key, value in ORIGINS[learner].settings.items() if key != "schedule"}
    assert given.items() <= ORIGINS[loaded].settings.items()
    np.testing.assert_array_equal(loaded.embed(stored, images), learner.embed(variables, images))


def test_a_run_that_was_trained_with_a_schedule_takes_its_object_again(tiny_data, tmp_path):
    learner = anyway_jax.protonet(tiny.Tiny(), schedule=lambda step: 0.1)
    config = {"data": {"name": "folder", "dir": tiny_data, "image_size": 4}, **CONFIG}
    outcome = anyway_jax.train(config, tmp_path, learner=learner)
    assert outcome.model.config.learner.name == OBJECT
    assert anyway_jax.evaluate(tmp_path, learner=learner) == outcome.results


def test_a_run_says_what_inputs_it_needs(tmp_path):
    learner = anyway_jax.protonet(anyway_jax.MLP(hidden=()))
    for name, spec in (("omniglot", SPEC), ("arrays", anyway_jax.Spec(input_shape=(3,)))):
        variables = learner.init(jax.random.key(0), spec)
        anyway_jax.save(tmp_path / name, learner, variables, spec, config={"data.name": name})
        assert anyway_jax.load(tmp_path / name).inverted == (name == "omniglot")
    assert anyway_jax.load("bande-omniglot").inverted  # Its file is older than that field.
    with pytest.raises(InputError, match=r"shape \(3,\), which are not images"):
        anyway_jax.FewShotClassifier(tmp_path / "arrays").fit(tiny.arrays()[0][:2], [0, 1])


def test_a_saved_run_is_evaluated_and_reported_and_never_replaces_a_trained_one(
    tiny_run, tiny_data, tmp_path
):
    (learner, variables), spec = tiny_run.model, tiny_run.model.spec
    config = {"data": {"name": "folder", "dir": tiny_data, "image_size": 4}, **CONFIG}
    anyway_jax.save(tmp_path / "mine", learner, variables, spec, config=config)
    assert cli.main(["evaluate", str(tmp_path / "mine")]) == 0
    assert "+0.00" in anyway_jax.report([tiny_run.workdir, tmp_path / "mine"], tmp_path / "out")
    halved = jax.tree.map(lambda x: x / 2, variables)
    anyway_jax.save(tmp_path / "mine", learner, halved, spec, config=config)
    assert anyway_jax.report(tmp_path / "mine", tmp_path / "out", episodes=False) == ""
    before = tiny.contents(tiny_run.workdir)
    with pytest.raises(InputError, match="holds a run that was trained there"):
        anyway_jax.save(tiny_run.workdir, learner, halved, spec)
    assert tiny.contents(tiny_run.workdir) == before
    with pytest.raises(InputError, match="no place for"):
        anyway_jax.save(tmp_path / "other", anyway_jax.protonet(tiny.Tiny()), variables, SPEC)
    with pytest.raises(InputError, match="not the run's learner"):
        anyway_jax.evaluate(
            tmp_path / "mine", learner=anyway_jax.maml(tiny.Tiny(), outputs=6, inner_steps=2)
        )


@pytest.mark.parametrize("head", [{"name": "lda"}, {"name": "refined", "base": "looks"}])
def test_the_sorters_heads_are_tested_by_name(tiny_run, tmp_path, head):
    changes = {"eval.head": head, "eval.shots": 2, "eval.unlabelled": 2}
    [row] = anyway_jax.evaluate(tiny_run.workdir, changes, out=tmp_path / "rows.json")
    assert row["settings"]["head"] == head["name"] and row["accuracy"] > 0.8


def test_a_head_scores_a_runs_embeddings(tiny_run, tiny_data, tmp_path):
    changes = {"eval.head": {"name": "cosine", "form": "simpleshot"}, "eval.shots": 2}
    [row] = anyway_jax.evaluate(tiny_run.workdir, changes, out=tmp_path / "rows.json")
    assert row["settings"] == {"head": "cosine", "head.form": "simpleshot"}
    assert not row["transductive"]

    test = anyway_jax.datasets.load_split("folder", "test", directory=tiny_data, image_size=4)
    learner, variables = tiny_run.model
    pool = anyway_jax.make_pool(learner.embed(variables, test.images), test.labels)
    head = anyway_jax.cosine_head(form="simpleshot")
    evaluator = evaluation.make_evaluator(head, head.init(None, SPEC), pool)
    shape = anyway_jax.EpisodeShape(way=3, shot=2, queries=2)
    assert evaluation.episodic(evaluator, shape, episodes=8, seed=0)["scores"] == row["scores"]
    for wrong, message in (({"name": "cosin"}, "Did you mean cosine"), ({"scale": 1}, "head.name")):
        with pytest.raises(InputError, match=message):
            anyway_jax.evaluate(tiny_run.workdir, {"eval.head": wrong})
