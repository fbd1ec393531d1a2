"""Starting from other weights, a pre-training in the same command, and data that is too small."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import InputError, RunError, cli, make_pool
from anyway_jax.runs import building
from anyway_jax.runs.building import fitted
from anyway_jax.runs.config import complete, pretraining_of, settings_from
from anyway_jax.runs.settings import Train
from anyway_jax.runs.warm_start import warm_started
from anyway_jax.runs.weights import read_weights, write_weights
from anyway_jax.training.state import TrainState
from tests import tiny

OWN_AUGMENTATION = """
import os

def own(key, images):
    if os.environ.get("BROKEN"):
        return images * float("nan")
    return images
"""


def statistics(model):
    return model.variables["state"]["encoder"]["BatchNorm_0"]


@pytest.mark.slow
def test_statistics_that_came_with_the_weights_move_by_the_momentum_or_stay_if_frozen(
    tiny_run, tiny_data, tmp_path, monkeypatch
):
    monkeypatch.setattr("anyway_jax.runs.training.is_fine_tuning", lambda config: False)
    start = shutil.copytree(tiny_run.workdir, tmp_path / "start")
    weights = read_weights(start / "weights.safetensors")
    far = {"state/encoder/BatchNorm_0/mean": np.full(6, 1000, np.float32)}
    write_weights(start / "weights.safetensors", replace(weights, arrays=weights.arrays | far))
    for freeze, mean in (((), 900), (("encoder",), 1000)):
        train = {"init_from": start, "steps": 1, "freeze": freeze}
        config = tiny.config(tiny_data, train=train, eval__protocols=())
        model = anyway_jax.train(config, tmp_path / str(mean)).model
        np.testing.assert_allclose(statistics(model)["mean"], mean, atol=1 if not freeze else 0)


def test_a_deeper_encoder_does_not_fit_into_a_shallower_one():
    learner, spec = (
        anyway_jax.protonet(anyway_jax.Conv4(blocks=3)),
        anyway_jax.Spec(input_shape=(28, 28, 1)),
    )
    variables = jax.eval_shape(lambda: learner.init(jax.random.key(0), spec))
    state = TrainState(seed=0, step=0, status=0, variables=variables, opt_state=())
    with pytest.raises(InputError, match="conv_3/bias, for which this encoder has no place"):
        warm_started(state, "bande-omniglot")


@pytest.mark.slow
def test_one_command_pretrains_fine_tunes_and_resumes(tiny_data, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text(OWN_AUGMENTATION)
    config = tiny.config(
        tiny_data,
        learner__name="cosine",
        features={"centre": True, "whiten": 1.0, "frozen_statistics": True},
        train={"steps": 2, "ways": (30,), "augment": f"{tmp_path / 'mine.py'}:own"},
        optimizer={"name": "adamw", "parts": "encoder", "part_rates": 0.0},
        eval={"ways": (3, 20), "fit_to_data": True},
        pretrain="pretrain",
        pretrain__features__pool=None,
        pretrain__train={"steps": 30, "batch": 16, "meta_batch": 1, "jitter": 0.1},
        pretrain__val={"episodes": 4, "ways": 3, "queries": 2},
    )
    folder = tmp_path / "run"
    words = [
        "train",
        f"--config={tiny.write_config(tmp_path / 'c.py', config)}",
        f"--workdir={folder}",
    ]
    with monkeypatch.context() as patch, pytest.raises(RunError, match="not finite at step 1"):
        patch.setenv("BROKEN", "1")
        anyway_jax.train(config, folder)
    first = tiny.contents(folder / "pretrain")
    losses = [row["loss"] for row in tiny.history(folder / "pretrain") if "loss" in row]
    assert losses[-1] < 0.7 * losses[0]

    (tmp_path / "mine.py").write_text(OWN_AUGMENTATION + "# mended")
    assert cli.main(words) == 0
    told = capsys.readouterr().err
    assert "has 8 classes" in told and "train.ways=(8,) (not (30,))" in told
    assert "Warning: the test split" in told and "eval.ways=(3, 6) (not (3, 20))" in told
    assert tiny.contents(folder / "pretrain") == first

    before, after = anyway_jax.load(folder / "pretrain"), anyway_jax.load(folder)
    kept = [(one.variables["params"]["encoder"], statistics(one)) for one in (before, after)]
    jax.tree.map(np.testing.assert_array_equal, *kept)
    images = anyway_jax.datasets.load_split("folder", "train", directory=tiny_data, image_size=4)
    raw, final = (
        np.asarray(one.learner.embed(one.variables, images.images)) for one in (before, after)
    )
    assert np.abs(final.mean(0)).max() < 0.03 and 0 < final.std() < raw.std()
    sorter = anyway_jax.FewShotClassifier(encoder=folder, reject_rate=0)
    assert (
        sorter.fit(images.images[:16], images.labels[:16]).score(
            images.images[:16], images.labels[:16]
        )
        == 1
    )

    with pytest.raises(InputError, match=r"pretrain.train.batch is 16 there and 8 now"):
        anyway_jax.train(anyway_jax.make_config(config, {"pretrain.train.batch": 8}), folder)
    with pytest.raises(InputError, match="needs 7 classes"):
        anyway_jax.evaluate(folder, {"eval.ways": 7})


def test_a_pretraining_shares_the_runs_data_and_encoder():
    changes = {"data.dir": "/photos", "encoder.name": "resnet12", "pretrain.train.steps": 7}
    first = pretraining_of(complete(anyway_jax.load_config("variadic:folder", changes)))
    expected = {"data.name": "folder", "encoder.name": "resnet12", "train.steps": 7}
    expected |= {"learner.name": "pretraining", "features.whiten": None, "eval.protocols": ()}
    assert {key: first[key] for key in expected} == expected
    assert (
        pretraining_of(complete(anyway_jax.load_config("variadic:cars", {"pretrain": None})))
        is None
    )


def test_a_pretraining_sees_no_label_that_the_run_must_do_without():
    config = anyway_jax.load_config("variadic:cars", {"train.labelled_fraction": 0.4})
    assert pretraining_of(complete(config))["train.labelled_fraction"] == 0.4


def test_stages_are_refused_if_the_variables_follow_the_image_size(tiny_data, tmp_path):
    config = tiny.config(tiny_data, train={"stage_sizes": 2, "stage_steps": 3})
    with pytest.raises(anyway_jax.InputError, match=r"shape \(2, 2, \d\).*features\.pool"):
        anyway_jax.train(config, tmp_path / "run")


@pytest.mark.parametrize(
    ("classes", "images", "expected"),
    [
        (30, 40, ((5, 20), (1, 5), 15, 4, 5)),
        (22, 22, ((5, 20), (1, 5), 15, 2, 2)),
        (9, 12, ((5, 9), (1, 5), 7, 0, 0)),
        (3, 4, ((3, 3), (1, 2), 2, 0, 0)),
        (1, 1, ((5, 20), (1, 5), 15, 0, 0)),
    ],
)
def test_episodes_shrink_to_the_data(classes, images, expected, capsys):
    pool = make_pool(np.zeros((classes * images, 1)), np.arange(classes * images) % classes)
    asked = Train(ways=(5, 20), shots=(1, 5), queries=15, unlabelled=4, distractors=5)
    found = fitted("train", asked, pool.index)
    assert (found.ways, found.shots, found.queries, found.unlabelled, found.distractors) == expected
    assert ("Using train." in capsys.readouterr().err) == (found != asked)


def test_a_cumulative_memory_counts_fully_under_a_constant_rate_as_it_does_from_python():
    config = complete(
        {
            "learner": {"name": "protonet", "cumulative": True},
            "encoder.name": f"{tiny.__file__}:Tiny",
        }
    )
    learner = building.build_learner(settings_from(config))

    @jax.jit
    def weight_after_one_update():
        key = jax.random.key(0)
        variables = learner.init(key, anyway_jax.Spec(input_shape=tiny.SHAPE, classes=3))
        statistics = learner.loss(variables, key, episode)[1].statistics
        return learner.update(variables, statistics, 0)["state"]["head"]["gamma"]

    episode = tiny.episode()
    assert weight_after_one_update() == 1
    with pytest.raises(InputError, match=r"no effect under train\.mixup"):
        building.build_curriculum(settings_from(config | {"train.mixup": 0.5}), None)
