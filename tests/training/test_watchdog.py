"""A run that does not learn says so, and one that does stays quiet."""

import re

import numpy as np
import pytest

import anyway_jax
from anyway_jax.training.checkpoints import Checkpoints
from anyway_jax.training.watchdog import Watchdog
from tests import tiny


def warned_at(capsys):
    return [int(step) for step in re.findall(r"Warning: at update (\d+)", capsys.readouterr().err)]


@pytest.mark.parametrize(
    ("after", "steps"),
    [
        pytest.param(lambda step: 40.0, [100, 200, 400], id="always"),
        pytest.param(lambda step: 40.0 if step < 60 else 0.4, [], id="only at the start"),
        pytest.param(lambda step: 0.4 if step % 10 else 900.0, [], id="now and then"),
        pytest.param(lambda step: 1.7, [], id="no inner step"),
    ],
)
def test_an_inner_loop_that_keeps_overshooting_is_named(after, steps, capsys):
    watchdog = Watchdog({})
    for step in range(1, 500):
        row = {"support_loss_before": 1.7, "support_loss_after": after(step)}
        watchdog.see_updates(step, [row])
    assert warned_at(capsys) == steps


@pytest.mark.parametrize(
    ("accuracies", "steps"),
    [([0.209, 0.204, 0.222, 0.21], [1000, 2000]), ([0.21, 0.262, 0.22, 0.3], [])],
)
def test_validation_that_stays_at_chance_is_named(accuracies, steps, capsys):
    watchdog = Watchdog({"5way_1shot": 0.2, "1way_1shot": 1.0})
    for count, accuracy in enumerate(accuracies, 1):
        watchdog.see_validation(500 * count, {"5way_1shot": accuracy, "1way_1shot": 1.0})
    assert warned_at(capsys) == steps


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "warns"), [(0.1, False), (300.0, True)])
def test_a_run_logs_its_support_loss_and_names_the_key(rate, warns, tiny_data, tmp_path, capsys):
    changes = {"learner__inner_rate": rate, "optimizer__learning_rate": 0.0, "train__shots": 3}
    anyway_jax.train(tiny.config(tiny_data, train__steps=100, val__every=100, **changes), tmp_path)
    row = tiny.history(tmp_path)[-2]
    assert (row["support_loss_after"] > row["support_loss_before"]) == warns
    assert ("Lower learner.inner_rate" in capsys.readouterr().err) == warns


@pytest.mark.slow
def test_a_run_at_chance_is_named_before_its_first_validation_is_due(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("anyway_jax.training.loop.Loop._save", lambda loop: None)
    noise = np.random.default_rng(0).random((400, *tiny.SHAPE), np.float32)
    data = dict.fromkeys(("train", "val", "test"), anyway_jax.make_pool(noise, np.arange(400) % 4))
    config = {"train": {"steps": 110, "ways": 2, "checkpoint_seconds": 0}, "eval.ways": 2}
    config |= {
        "val": {"every": 10_000, "episodes": 50},
        "eval.protocols": (),
        "eval.keep_seen": True,
    }
    anyway_jax.train(config, tmp_path, learner=tiny.learner("protonet"), data=data)
    said = capsys.readouterr().err
    assert "at update 100, validation is still at chance" in said
    assert "or lower optimizer.learning_rate" in said
    assert [row["step"] for row in tiny.history(tmp_path) if row["split"] == "val"] == [110]


@pytest.mark.slow
def test_a_run_that_logged_no_support_loss_resumes_between_two_log_lines(
    tiny_data, tmp_path, monkeypatch
):
    restore = Checkpoints.restore

    def as_released(*arguments):
        return restore(*arguments)[0], [{"loss": 1.0, "accuracy": 0.5, "seconds_per_step": 1.0}]

    anyway_jax.train(tiny.config(tiny_data, train__steps=2), tmp_path)
    monkeypatch.setattr(Checkpoints, "restore", as_released)
    anyway_jax.train(tiny.config(tiny_data, train__steps=4), tmp_path)
    assert tiny.history(tmp_path)[-2]["support_loss_before"] > 0
