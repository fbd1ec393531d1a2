"""The recipes that benchmarks/pretraining_recipes.py tries, against plain NumPy."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import anyway_jax
from benchmarks import pretraining_trials as trials
from tests import tiny

KEY, SPEC = jax.random.key(0), anyway_jax.Spec(input_shape=tiny.SHAPE, classes=5)


class Pixels(nn.Module):
    def __call__(self, x, *, mask, train):
        return x.reshape(len(x), 16) - 0.4


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_a_window_finds_its_counterpart_anywhere():
    windows = np.random.default_rng(0).normal(size=(4, 6))
    rows, classes = windows.reshape(1, -1), np.stack([windows[::-1], windows[[0] * 4]])
    found = trials.best_windows(rows, classes.reshape(2, -1))
    np.testing.assert_allclose(found, [[1, np.mean(unit(windows) @ unit(windows[0]))]], atol=1e-6)


def test_all_windows_get_their_mean_centre():
    encoder = anyway_jax.Features(anyway_jax.Conv4(channels=2), "windows", True, centre=True)
    variables = anyway_jax.protonet(encoder).init(KEY, anyway_jax.Spec(input_shape=(32, 32, 1)))
    variables["state"]["encoder"]["centre_of_unit_windows"]["mean"] = np.arange(8.0)
    running = trials.with_one_centre(variables)["state"]["encoder"]
    assert running["centre_of_unit_windows"]["mean"].tolist() == [3, 4] * 4


def test_the_teacher_and_the_statistics_follow_training():
    learner = trials.classifier(tiny.Tiny(), trials.cosine, teaching=1.0)
    before = learner.init(KEY, SPEC)
    _, aux = jax.jit(learner.loss)(before, KEY, tiny.episode())
    moved = before | {"params": jax.tree.map(lambda x: x + 1, before["params"])}
    after = jax.jit(learner.update)(moved, aux.statistics, 80)["state"]
    expected = jax.tree.map(lambda x: x + 0.1, before["params"])  # The share is 9 / (10 + 80).
    chex.assert_trees_all_close(after["average"], expected, atol=1e-6)
    plain = anyway_jax.pretraining(tiny.Tiny()).update(moved, aux.statistics, 80)["state"]
    chex.assert_trees_all_close(after["encoder"], plain["encoder"], atol=1e-6)


def test_the_teacher_is_the_average_and_sees_the_mirror_image():
    learner, episode = trials.classifier(Pixels(), trials.cosine, teaching=0.5), tiny.episode()
    variables = learner.init(KEY, SPEC)
    variables["state"]["average"] = learner.init(jax.random.key(1), SPEC)["params"]

    def logits(params, images):
        classes = unit(params["head"]["classifier"]["kernel"].T)
        return 10 * unit(images.reshape(len(images), 16) - 0.4) @ classes.T

    own = logits(variables["params"], episode.queries)
    target = softmax(logits(variables["state"]["average"], episode.queries[:, :, ::-1]) / 4, 1)
    apart = np.sum(target * (np.log(target) - log_softmax(own / 4, 1)), 1).mean()
    plain = -log_softmax(own, 1)[np.arange(len(own)), episode.query_labels].mean()
    loss, _ = jax.jit(learner.loss)(variables, KEY, episode)
    assert loss == pytest.approx(plain + 0.5 * 16 * apart, rel=1e-4)


def test_a_run_ends_on_its_average():
    learner = trials.averaged(anyway_jax.pretraining(Pixels()), steps=100)
    variables, update = learner.init(KEY, SPEC), jax.jit(learner.update)
    seen = []
    for step in range(100):  # The weights swing between 1 and -1.
        swung = jax.tree.map(lambda x, n=step: np.full_like(x, (-1) ** n), variables["params"])
        variables = update(variables | {"params": swung}, {"encoder": {}, "head": None}, step)
        seen.append(float(variables["params"]["head"]["classifier"]["kernel"][0, 0]))
    assert set(seen[:60]) == {1, -1}
    assert len(set(seen[60:])) == 1 and abs(seen[-1]) < 0.1


def test_the_first_filters_whiten_patches():
    images = np.random.default_rng(0).normal(size=(400, 3, 3, 3)).cumsum(1).cumsum(2)
    learner = trials.whitening_first(anyway_jax.pretraining(anyway_jax.Conv4(channels=8)), images)
    spec = anyway_jax.Spec(input_shape=(16, 16, 3), classes=2)
    kernel = jax.jit(lambda: learner.init(KEY, spec))()["params"]["encoder"]["conv_0"]["kernel"]
    outputs = np.tensordot(images, kernel, 3)
    np.testing.assert_allclose(np.cov(outputs.T), np.kron(np.eye(4), [[1, -1], [-1, 1]]), atol=1e-3)
