"""Defaults that follow from other keys, and what earlier runs keep of theirs."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import anyway_jax as aj
from anyway_jax.runs.config import complete, settings_from
from tests import tiny

KEY = jax.random.key(0)
RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maml", "reptile"])
def test_a_query_is_scored_alone_or_refused(name):
    episode, spec = tiny.episode(), aj.Spec(input_shape=tiny.SHAPE)

    def scores(learner, queries):
        variables = learner.init(KEY, spec)
        task = jax.jit(learner.adapt)(variables, KEY, episode.support)
        return jax.jit(learner.predict)(variables, task, queries).log_probs[0]

    alone, together = (scores(tiny.learner(name), episode.queries[:n]) for n in (1, 6))
    np.testing.assert_allclose(alone, together, atol=1e-5)
    with pytest.raises(aj.InputError, match="one query"):
        scores(tiny.learner(name, transductive=True), episode.queries[:1])
    learner = tiny.learner(name, transductive=True)
    task = learner.adapt(variables := learner.init(KEY, spec), KEY, episode.support)
    for real in (1, 2):
        found = jax.jit(learner.predict)(variables, task, episode.queries, np.arange(6) < real)
        assert found.rejected[0] == (real == 1)


def test_only_the_papers_presets_are_transductive():
    for preset in ("amaml:cars_1shot", "fmaml:cub_5shot", "reptile:omniglot_20way"):
        assert aj.load_config(preset).learner.transductive
    for preset in ("amaml", "amaml:omniglot", "fmaml", "anil", "reptile", "maml_retrained"):
        assert not aj.load_config(preset).learner.transductive
    assert not aj.load("amaml-omniglot").learner.transductive


@pytest.mark.parametrize(
    ("way", "rates", "steps"), [(10, (1, None), 50), (20, (2, None), 50), (100, (2, 0.1), 250)]
)
def test_retrained_rivals_keep_their_authors_settings_up_to_20_ways(way, rates, steps):
    maml = aj.load_config(f"maml_retrained:omniglot_{way}way").learner
    assert (maml.outputs, maml.inner_rate, maml.head_rate_per_way) == (way, *rates)
    assert aj.load_config(f"reptile:omniglot_{way}way").eval.learner.inner_steps == steps


@pytest.mark.parametrize(
    ("preset", "steps", "size"),
    [
        ("mini_imagenet_semi_1shot_small", 10_000, 42),
        ("mini_imagenet_many_shot_small", 10_000, 32),
        ("mini_imagenet_1shot_brief", 20_000, None),
        ("omniglot_small", 20_000, None),
        ("omniglot_brief", 4000, None),
    ],
)
def test_a_cheaper_scale_suits_its_recipe_and_is_the_same_for_rivals(preset, steps, size):
    configs = [aj.load_config(f"{name}:{preset}") for name in ("bande", "protonet", "soft_kmeans")]
    for config in configs:
        assert (config.train.steps, config.data.image_size) == (steps, size)
        assert config.optimizer == configs[0].optimizer


def test_a_small_retraining_starts_from_the_small_run():
    config = aj.load_config("graph_network:omniglot_100way_small")
    assert config.train.init_from == "runs/graph_network_omniglot_small"


@pytest.mark.parametrize(("way", "like"), [(3, "learned"), (4, "prototypes")])
def test_maml_starts_from_prototypes_only_above_its_outputs(way, like):
    episode, losses = tiny.episode(way), []
    for start in (None, like):
        learner = tiny.learner("maml", outputs=3, head_start=start)
        variables = learner.init(KEY, aj.Spec(input_shape=tiny.SHAPE))
        losses.append(jax.jit(learner.loss)(variables, KEY, episode)[0])
    assert losses[0] == losses[1]


@pytest.mark.parametrize("preset", ["variadic", "reptile", "amaml:cars_1shot"])
@pytest.mark.parametrize("steps", [100, 50_000])
def test_a_schedule_ends_with_the_run(preset, steps):
    optimizer = settings_from(complete(aj.load_config(preset, {"train.steps": steps}))).optimizer
    assert optimizer.rate(steps // 2) == pytest.approx(optimizer.learning_rate / 2, rel=1e-3)
    assert optimizer.rate(steps) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("changes", "frozen"),
    [
        ({}, True),
        ({"pretrain": None}, False),
        ({"train.init_from": "bande-omniglot"}, False),
        ({"train.ways": (60,)}, False),
        ({"learner.name": "maml"}, False),
        ({"features.frozen_statistics": False}, False),
    ],
)
def test_small_episodes_keep_a_trained_encoders_statistics(changes, frozen):
    config = complete({"learner.name": "protonet", "pretrain": "pretrain:cars"}, changes)
    assert settings_from(config).features.frozen_statistics is frozen


def test_published_weights_get_their_own_size_and_rate():
    def settings(**changes):
        keys = {"encoder.name": "pretrained", "data.name": "folder", "encoder.frozen": False}
        return settings_from(complete(keys, changes))

    assert settings().data.image_size == 224
    assert settings(encoder={"image_size": 112}).data.image_size == 112
    assert settings(data={"name": "mini_imagenet"}).data.image_size is None
    assert (settings().optimizer.parts, settings().optimizer.part_rates) == (("encoder",), (1e-5,))
    own = {"parts": "encoder", "part_rates": 1e-4}
    assert settings(optimizer=own).optimizer.part_rates == (1e-4,)


@pytest.mark.slow
def test_the_starting_weights_win_if_training_harms_them(tiny_data, tiny_run, tmp_path):
    harmful = {"optimizer__learning_rate": 30.0, "train__steps": 2}
    config = tiny.config(tiny_data, train__init_from=str(tiny_run.workdir), **harmful)
    outcome = aj.train(config, tmp_path)
    assert (outcome.model.step, outcome.model.digest) == (0, tiny_run.model.digest)


def test_a_run_with_nothing_to_train_says_so_and_tests(tiny_data, tmp_path, capsys):
    config = tiny.config(tiny_data, learner__name="protonet", train__freeze=("encoder",))
    outcome = aj.train(config, tmp_path)
    assert "nothing to train" in capsys.readouterr().err
    assert outcome.results[0]["step"] == 0 and not tiny.history(tmp_path)


@pytest.mark.slow
def test_laplacian_shot_does_not_depend_on_the_origin():
    (examples, queries), head = np.random.default_rng(0).random((2, 6, 4)), aj.laplacian_shot_head()
    variables = head.init(KEY, aj.Spec(input_shape=(4,)))
    near, far = (
        head.predict(
            variables,
            head.adapt(variables, KEY, aj.make_support(examples + shift, np.arange(6) // 2)),
            np.float32(queries + shift),
        ).log_probs
        for shift in (0, 50)
    )
    np.testing.assert_allclose(near, far, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("commit", ["78ef2d9", "4c126d1"])
@pytest.mark.parametrize("run", ["maml", "bande"])
def test_the_same_command_resumes_a_run_under_the_defaults_that_it_began_with(
    commit, run, tmp_path, monkeypatch
):
    folder = Path("runs", f"{run}-folder-0123abcd")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / commit / run, folder)
    shutil.unpack_archive(RELEASED / "images.zip")
    stored = aj.load(folder, {"data.dir": "classes"}).config.to_dict()
    tested = {"unlabelled_variance": None} if run == "bande" else {}  # As `variadic` had it.
    document = json.loads((folder / "config.json").read_bytes())
    document["eval"]["learner"] = tested
    (folder / "config.json").write_text(json.dumps(document))
    before = dict(stored["learner"])
    del stored["features"]
    stored["learner"] = {k: v for k, v in before.items() if k in ("name", "outputs")}
    for steps in (5, 6):
        outcome = aj.train(aj.make_config(stored, {"train.steps": steps}))
        assert outcome.workdir == folder and outcome.model.config.learner.to_dict() == before
        assert outcome.model.config.eval.learner.to_dict() == tested
    assert json.loads((folder / "config.json").read_bytes())["format"] == 2


@pytest.mark.slow
def test_a_new_run_is_not_resumed_under_another_setting(tiny_data, tmp_path):
    aj.train(tiny.config(tiny_data, learner__transductive=True, train__steps=1), tmp_path)
    with pytest.raises(aj.InputError, match="transductive is True there and False now"):
        aj.train(tiny.config(tiny_data), tmp_path)


def test_a_stored_config_keeps_what_it_left_unsaid(tmp_path):
    shutil.copytree(RELEASED / "4c126d1" / "bande", tmp_path, dirs_exist_ok=True)
    document = json.loads((tmp_path / "config.json").read_bytes())
    document["eval"]["head"] = {"name": "bande", "alpha": 0.5}
    (tmp_path / "config.json").write_text(json.dumps(document))
    head = aj.load(tmp_path).config.eval.head
    assert (head.alpha, head.variance, head.unlabelled_variance) == (0.5, 5.0, 5.0)
