"""Ways that share one padded program make the updates of separate programs."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import Conv4, EpisodeShape, parallel
from anyway_jax.episodes.sampling import Augmenting
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.evaluation.protocols import episodic
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.runs.shared_ways import shared_ways
from anyway_jax.training.curriculum import Curriculum
from anyway_jax.training.state import initial_state
from anyway_jax.training.stepper import Execution, Stepper
from anyway_jax.training.way_padding import families_of, padding_pays
from tests import tiny

SHAPE = (4, 4, 1)
CONV = Conv4(channels=4, blocks=1, path="native")
POOL = anyway_jax.make_pool(*tiny.arrays(shape=SHAPE))


def curriculum(ways, queries=1):
    source = uniform_source(EpisodeShape(way=2, shot=1, queries=queries), ways, (1,))
    return Curriculum(source=source, meta_batch=2, augmenting=Augmenting(flip=True))


def test_one_program_makes_the_updates_of_every_way():
    learner, sgd = anyway_jax.maml(CONV, outputs=7, inner_rate=0.1), optax.sgd(0.1)
    episodes = curriculum((2, 3))

    def run(pad):
        stepper = Stepper(learner, sgd, episodes, POOL, seed=1, execution=Execution(pad_ways=pad))
        state = initial_state(learner, sgd, anyway_jax.Spec(input_shape=SHAPE), 1)
        state, rows = stepper.advance(parallel.place(state, stepper.mesh), 0, 6)
        return len(stepper._programs), (rows, parallel.to_host(state.variables))

    (shared, found), (separate, expected) = run(True), run(False)
    assert (shared, separate) == (1, 2)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"outputs": 9, "reduction": "sum", "ensemble": "max", "head_rate_per_way": 0.1},
        {"outputs": 2, "head_start": "prototypes", "transductive": False, "inner_steps": 2},
        {"outputs": 9, "ensemble": "softmax", "head_rate_per_way": 0.1, "assignments": 3},
    ],
)
@jax.enable_x64()
def test_the_padded_learner_is_the_learner(settings):
    learner, key = anyway_jax.maml(anyway_jax.MLP(hidden=(6,)), **settings), jax.random.key(0)
    rows, labels = np.random.default_rng(0).normal(size=(20, 3)).astype("f"), np.arange(20) % 3

    def episode(way, count):
        mask, kept = np.arange(count) < 6, labels[:count]
        support = anyway_jax.make_support(rows[:count], kept, mask=mask)
        support = dataclasses.replace(support, way=way)
        return anyway_jax.make_episode(support, rows[10:][:count], kept, mask=mask)

    @jax.jit
    def both(real, padded):
        variables = learner.init(key, anyway_jax.Spec(input_shape=(3,)))
        variables, real, padded = jax.tree.map(
            lambda x: x.astype(float) if x.dtype.kind == "f" else x, (variables, real, padded)
        )

        def outputs(one, episode):
            task = one.adapt(variables, key, episode.support)
            scores = one.predict(variables, task, episode.queries, episode.query_mask).log_probs
            gradients = jax.value_and_grad(one.loss, has_aux=True)(variables, key, episode)
            return jax.numpy.exp(scores[:6, :3]), gradients

        return outputs(learner.padded((2, 3, 5)), padded), outputs(learner, real)

    found, expected = both(episode(3, 6), episode(5, 10))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), found, expected)


def test_only_a_short_run_is_padded():
    families = families_of(curriculum((3, 5, 7, 9), queries=5))
    pool = dataclasses.replace(POOL, examples=np.zeros((1, 28, 28, 1)))
    weights = np.zeros(113_000)
    assert padding_pays(families, 4 * 200, pool, weights)
    assert not padding_pays(families, 4 * 5000, pool, weights)


def test_tests_of_several_ways_share_a_program_and_score_as_before():
    learner = anyway_jax.maml(CONV, outputs=7, inner_rate=0.1)
    variables = jax.jit(learner.init, static_argnums=1)(
        jax.random.key(0), anyway_jax.Spec(input_shape=SHAPE)
    )
    shapes = [EpisodeShape(way=way, shot=1, queries=2, unlabelled=1) for way in (2, 3)]

    def run(shared):
        evaluator = anyway_jax.evaluation.make_evaluator(learner, variables, POOL)
        evaluator.runner.shared_ways = shared
        rows = [episodic(evaluator, shape, episodes=30, seed=0) for shape in shapes]
        return rows, len(evaluator.runner._programs)

    (found, shared), (expected, separate) = run(dict.fromkeys(shapes, (2, 3))), run({})
    assert (found, shared, separate) == (expected, 1, 2) and len(set(found[0]["scores"])) > 1


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {(3, 5, 7, 9, 10)}),
        ({"eval.queries": 15}, {(3, 5, 7, 9)}),
        ({"eval.episodes": 10_000}, set()),
        ({"eval.head.name": "protonet"}, set()),
        ({"eval.learner.inner_steps": 2}, set()),
    ],
)
def test_only_short_tests_are_padded(changes, expected):
    settings = settings_from(complete(anyway_jax.load_config("amaml"), changes))
    assert set(shared_ways(settings, (28, 28, 1), np.zeros(113_000)).values()) == expected


def test_a_learner_with_a_loss_of_its_own_is_not_padded():
    learner = anyway_jax.maml(CONV)
    assert learner.padded and not dataclasses.replace(learner, loss=print).padded


def test_other_work_is_done_once_while_the_first_update_compiles():
    learner, sgd, done = anyway_jax.protonet(CONV), optax.sgd(0.1), []
    stepper = Stepper(learner, sgd, curriculum((2,)), POOL, seed=1)
    stepper.meanwhile.append(lambda: done.append(len(stepper._programs)))
    state = initial_state(learner, sgd, anyway_jax.Spec(input_shape=SHAPE), 1)
    stepper.advance(parallel.place(state, stepper.mesh), 0, 2)
    assert done == [0]
